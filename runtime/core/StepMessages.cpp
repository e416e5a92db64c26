// The half of `StepRunner` that hands sends, signals, waits and collectives to the transport.
#include "core/StepRunner.h"

namespace tpo::runtime {

using namespace plan;

void StepRunner::addMessage(int source, int destination, int distance) {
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
  if (group.transport->isTwoSided()) {
    const Binding sender(bound->plan, bound->function, bound->variant, bound->window,
                         bound->peerRank(group.size - distance));
    const Transfer arrival = sender.transfer(step().rows, source, destination, distance);
    message.arrivalOffsetBytes = offsetOf(arrival);
    message.arrivalBytes = arrival.rows * bound->rowBytes(source);
  }
  messages.push_back(message);
}

void StepRunner::enqueue(const Send &send) {
  messages.clear();
  for (const int distance : send.peers)
    addMessage(send.source, send.destination, distance);
  group.transport->send(step().lane, messages);
}

void StepRunner::enqueue(const Collective &collective) {
  messages.clear();
  for (int distance = 1; distance < group.size; ++distance)
    addMessage(collective.source, collective.destination, distance);
  const int64_t rows = bound->rowCount({step().rows.block, Rows::allShards});
  group.transport->collective(collective.kind, rows * bound->rowBytes(collective.source), messages);
}

void StepRunner::enqueue(const Signal & /*signal*/) {
  counts.clear();
  for (const auto &[distance, lane, ordinal] : tables->semaphores.entriesOf(stepIndex))
    counts.push_back(
        {bound->peerRank(distance), lane, group.signalsSent(lane, distance) + ordinal});
  group.transport->signal(step().lane, counts);
}

void StepRunner::enqueue(const Wait & /*wait*/) {
  counts.clear();
  for (const auto &[distance, lane, ordinal] : tables->semaphores.entriesOf(stepIndex))
    counts.push_back({bound->peerRank(distance), lane,
                      group.signalsSent(lane, group.size - distance) + ordinal});
  group.transport->wait(step().lane, counts);
}

} // namespace tpo::runtime
