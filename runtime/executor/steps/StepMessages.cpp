// The part of `StepRunner` that hands sends, signals, waits and collectives to the transport.
#include "executor/steps/StepRunner.h"
#include "transport/Collectives.h"
#include "transport/ReadyFlags.h"

namespace tpo::runtime {

using namespace plan;

void StepRunner::addMessage(int source, int destination, int distance) {
  // A gather sends the same rows to the same place on every peer.
  if (!messages.empty() && step().rows.shard != Rows::receiverShard &&
      !isInbox(bound->shapeOf(destination).space) && !transport->isTwoSided()) {
    messages.push_back(messages.back());
    messages.back().receiver = bound->peerRank(distance);
    return;
  }
  const auto offsetOf = [&](const Transfer &transfer) {
    return bound->localBuffer(destination).offsetBytes +
           (transfer.destinationRow * bound->rowBytes(destination));
  };
  const Transfer transfer = bound->transfer(step().rows, source, destination, distance);
  Message message{transfer.receiver, nullptr, offsetOf(transfer),
                  transfer.rows * bound->rowBytes(source)};
  if (message.bytes > 0)
    message.source =
        static_cast<const std::byte *>(operands.matrixAt({source}, transfer.sourceRow).data);
  if (transport->isTwoSided()) {
    const Binding sender(bound->plan, bound->function, bound->variant, bound->window,
                         bound->peerRank(group.size - distance));
    const Transfer arrival = sender.transfer(step().rows, source, destination, distance);
    message.arrivalOffsetBytes = offsetOf(arrival);
    message.arrivalBytes = arrival.rows * bound->rowBytes(source);
  }
  messages.push_back(message);
}

bool StepRunner::enqueueByNccl() {
  Collectives *nccl = transport->collectives();
  const std::optional<Collective> &whole = tables->ncclCollectives[stepIndex];
  if (nccl == nullptr || !whole)
    return false;
  const int block = step().rows.block;
  const auto rowsIn = [&](int buffer, int shard) {
    const int64_t bytes = bound->rowCount({block, shard}) * bound->rowBytes(buffer);
    void *data = operands.matrixAt({buffer}, bound->firstRow(buffer, {block, shard})).data;
    return std::span(static_cast<std::byte *>(data), static_cast<size_t>(bytes));
  };
  const bool isOnePiece = whole->kind == CollectiveKind::AllReduce;
  pieces.clear();
  for (int owner = 0; owner < (isOnePiece ? 1 : group.size); ++owner)
    pieces.push_back(rowsIn(whole->source, isOnePiece
                                               ? Rows::allShards
                                               : (owner + group.size - group.rank) % group.size));
  nccl->run(step().lane, {whole->kind, bound->plan.elementOf(bound->shapeOf(whole->source)), pieces,
                          rowsIn(whole->destination, isOnePiece ? Rows::allShards : 0).data()});
  return true;
}

void StepRunner::enqueue(const Send &send) {
  if (enqueueByNccl())
    return;
  messages.clear();
  for (const int distance : send.peers)
    addMessage(send.source, send.destination, distance);
  transport->send(step().lane, messages);
}

void StepRunner::enqueue(const Collective &collective) {
  if (enqueueByNccl())
    return;
  messages.clear();
  for (int distance = 1; distance < group.size; ++distance)
    addMessage(collective.source, collective.destination, distance);
  const int64_t rows = bound->rowCount({step().rows.block, Rows::allShards});
  transport->collective(laneOf(step()), collective.kind, rows * bound->rowBytes(collective.source),
                        messages);
}

void StepRunner::countSignals(size_t index) {
  const bool isWait = std::holds_alternative<Wait>(bound->variant.steps[index].operation);
  counts.clear();
  for (const auto &[distance, lane, ordinal] : tables->semaphores.entriesOf(index)) {
    const int sentTo = isWait ? group.size - distance : distance;
    const uint32_t before = tables->fused.roles[index].isReadyFlag
                                ? group.readyFlagsSent(lane, sentTo)
                                : group.signalsSent(lane, sentTo);
    counts.push_back({bound->peerRank(distance), lane, before + ordinal});
  }
}

void StepRunner::addReadyFlagWaits(size_t wait) {
  countSignals(wait);
  for (const SignalCount &count : counts)
    inKernelWaits.push_back(readyFlags->inKernelWaitFor(count));
}

void StepRunner::enqueue(const Signal & /*signal*/) {
  countSignals(stepIndex);
  if (tables->fused.roles[stepIndex].isReadyFlag)
    readyFlags->raise(step().lane, counts);
  else
    transport->signal(step().lane, counts);
}

void StepRunner::enqueue(const Wait & /*wait*/) {
  const FusedSteps::Role &role = tables->fused.roles[stepIndex];
  countSignals(stepIndex);
  if (!role.isReadyFlag) {
    transport->wait(step().lane, counts);
    return;
  }
  awaitedTokens.clear();
  for (const SignalCount &count : counts)
    awaitedTokens.push_back(tokensAwaitedFrom(count.peer));
  readyFlags->expect(counts, awaitedTokens);
  if (role.isAbsorbed)
    return;
  inKernelWaits.clear();
  addReadyFlagWaits(stepIndex);
  // A kernel sees the flag sooner than a stream does, but only a multi-GEMM kernel leaves it room
  // to run.
  if (tables->fused.hasMultiGemm)
    kernels.waitInKernel(inKernelWaits);
  else
    group.device->awaitCounters(step().lane, inKernelWaits);
}

void StepRunner::enqueue(const Launch & /*launch*/) {
  inKernelWaits.clear();
  if (const int wait = tables->fused.roles[stepIndex].polledWait; wait != FusedSteps::none)
    addReadyFlagWaits(wait);
  // With no rows it has no kernel, but later steps count on its wait.
  if (!inKernelWaits.empty() && bound->rowCount(step().rows) == 0)
    kernels.waitInKernel(inKernelWaits);
  else
    operands.launch(step(), *(*kernelSteps)[stepIndex], inKernelWaits);
}

} // namespace tpo::runtime
