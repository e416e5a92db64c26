// The part of `StepRunner` that orders steps: lanes, events and failures.
#include "executor/steps/StepRunner.h"

#include "plan/Limits.h"
#include "transport/Collectives.h"
#include "transport/ReadyFlags.h"
#include "transport/watchdog/Watchdog.h"

namespace tpo::runtime {

using namespace plan;

StepRunner::StepRunner(Group &group, Kernels &kernels)
    : group(group), kernels(kernels), readyFlags(group.transport->readyFlags()),
      operands(group.size), directRunner(group, kernels, operands), announcedCounts(limits::steps) {
  messages.reserve(group.size);
  pieces.reserve(group.size);
  counts.reserve(group.size);
  awaitedTokens.reserve(group.size);
  inKernelWaits.reserve(std::max<size_t>(group.size, MultiGemmCall::mostWaits));
  announcements.reserve(maxMultiGemmStages);
}

void StepRunner::run(const Binding &binding, const PreparedVariant &prepared,
                     PreparedLaunches &launches, const Frame &frame) {
  bound = &binding;
  tables = &prepared;
  kernelSteps = &launches;
  operands.bind(binding, frame);
  transport = prepared.isSerial ? &group.serialTransport() : group.transport.get();
  const Collectives *nccl = transport->collectives();
  operands.summedInboxes = nccl ? &prepared.isSummedByNccl : nullptr;
  kernels.leaveSms(nccl && !prepared.sideLanes.empty() ? nccl->smsInUse() : 0);
  Device &device = *group.device;

  try {
    prepared.direct.empty() ? enqueueOnLanes() : enqueueInOrder();
  } catch (const PeerError &error) {
    unwind();
    throw Error(error.kind(), binding.function.name, ", step ", stepIndex, ", ",
                describeRows(tokensAwaitedFrom(error.peer)), ": ", error.what());
  } catch (...) {
    unwind();
    throw;
  }
  for (const int lane : prepared.sideLanes) {
    device.order(lane, computeLane);
    group.fusionCounters.finishCall(lane, prepared.fused.releasesPerLane[lane]);
  }

  for (int distance = 1; distance < group.size; ++distance)
    for (int lane = 0; lane < maxLanes; ++lane) {
      const uint32_t signals = prepared.semaphores.signalsTo(lane, distance);
      group.signalsSent(lane, distance) += signals;
      group.readyFlagsSent(lane, distance) += prepared.fused.usesReadyFlags ? signals : 0;
    }
}

void StepRunner::enqueueOnLanes() {
  for (const int lane : tables->sideLanes)
    group.device->order(computeLane, lane);
  group.noteStep(0);
  if (tables->fused.usesReadyFlags)
    readyFlags->enter(tables->sideLanes.empty() ? computeLane : tables->sideLanes.front());
  for (stepIndex = 0; stepIndex < bound->variant.steps.size(); ++stepIndex)
    enqueueStep();
}

void StepRunner::enqueueInOrder() {
  kernels.useLane(computeLane, /*isBesideGroup=*/false);
  auto next = tables->direct.begin();
  for (stepIndex = 0; stepIndex < bound->variant.steps.size();) {
    const bool isDirect =
        next != tables->direct.end() && std::cmp_equal(next->steps.begin, stepIndex);
    group.noteStep(stepIndex);
    observe(stepIndex, /*isEnd=*/false);
    if (isDirect)
      directRunner.run(*bound, *next, *kernelSteps);
    else
      std::visit([this](const auto &operation) { enqueue(operation); }, step().operation);
    observe(stepIndex, /*isEnd=*/true);
    stepIndex += isDirect ? next++->steps.count : 1;
  }
}

void StepRunner::observe(size_t index, bool isEnd) const {
  if (!group.stepObserver)
    return;
  Step seen = bound->variant.steps[index];
  seen.lane = laneOf(seen);
  group.stepObserver(*bound, seen, isEnd);
}

void StepRunner::enqueueStep() {
  Device &device = *group.device;
  const FusedSteps &fused = tables->fused;
  const FusedSteps::Role &role = fused.roles[stepIndex];
  const int lane = step().lane;

  group.noteStep(stepIndex);
  // The edge into a later member of a group is an in-kernel wait.
  if (role.member == 0)
    for (const int earlier : step().after)
      if (!fused.isAnnounced(earlier))
        device.await(lane, earlier);
  for (const int signal : tables->ownSignals[stepIndex])
    device.await(lane, signal);
  if (role.launches != FusedSteps::none) {
    const FusedGroup &members = fused.groups[role.launches];
    kernels.useLane(computeLane, false);
    observe(members.steps.front(), /*isEnd=*/false);
    members.isMultiGemm ? launchMultiGemm(members) : launchGroup(members);
  }
  // Anything enqueued behind the kernel any sooner could block a queue that its in-kernel waits
  // depend on.
  if (role.group != FusedSteps::none &&
      role.member + 1 == std::ssize(fused.groups[role.group].steps))
    observe(fused.groups[role.group].steps.front(), /*isEnd=*/true);
  awaitAnnouncements();

  kernels.useLane(lane, lane != computeLane && !fused.groups.empty());
  if (role.group == FusedSteps::none && (!role.isAbsorbed || role.isReadyFlag)) {
    observe(stepIndex, /*isEnd=*/false);
    std::visit([this](const auto &operation) { enqueue(operation); }, step().operation);
    observe(stepIndex, /*isEnd=*/true);
  }

  if (role.releaseOrdinal > 0) {
    const CounterValue release = localWaitFor(static_cast<int>(stepIndex));
    device.writeCounters(lane, {&release, 1});
  }
  if (tables->isAwaited[stepIndex])
    device.record(lane, stepIndex);
  if (fused.usesReadyFlags && stepIndex + 1 == fused.roles.size())
    readyFlags->leave();
}

void StepRunner::unwind() noexcept {
  try {
    for (const int lane : tables->sideLanes) {
      const CounterValue last =
          group.fusionCounters.laneCounter(lane, tables->fused.releasesPerLane[lane]);
      group.device->writeCounters(lane, {&last, 1});
    }
    for (const int lane : tables->sideLanes)
      group.device->order(lane, computeLane);
  } catch (...) { // NOLINT(bugprone-empty-catch): the device is lost, and the first error says why.
  }
}

Range StepRunner::tokensAwaitedFrom(int peer) const {
  const std::optional<Rows> &rows = tables->awaitedRows[stepIndex];
  if (!rows || rows->block == Rows::allBlocks)
    return bound->window.tokens;
  return bound->piece(rows->block, rows->shard == Rows::receiverShard ? group.rank : peer).tokens;
}

} // namespace tpo::runtime
