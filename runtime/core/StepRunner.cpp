// The half of `StepRunner` that orders steps: lanes, events, fused groups and failures.
#include "core/StepRunner.h"

#include <limits>

namespace tpo::runtime {

using namespace plan;

StepRunner::StepRunner(Group &group, Kernels &kernels)
    : group(group), kernels(kernels), operands(kernels, group.size) {
  messages.reserve(group.size);
  counts.reserve(group.size);
}

void StepRunner::run(const Binding &binding, const PreparedVariant &prepared, const Frame &frame) {
  bound = &binding;
  tables = &prepared;
  operands.bind(binding, frame);
  Device &device = *group.device;

  try {
    for (const int lane : prepared.sideLanes)
      device.order(computeLane, lane);
    for (stepIndex = 0; stepIndex < binding.variant.steps.size(); ++stepIndex)
      enqueueStep();
  } catch (const PeerError &error) {
    unwind();
    throw Error(error.kind(), binding.function.name, ", step ", stepIndex, ", ",
                describeAwaitedRows(error.peer), ": ", error.what());
  } catch (...) {
    unwind();
    throw;
  }
  for (const int lane : prepared.sideLanes) {
    device.order(lane, computeLane);
    group.fusionCounters.finishCall(lane, prepared.fused.gatesPerLane[lane]);
  }

  for (int distance = 1; distance < group.size; ++distance)
    for (int lane = 0; lane < maxLanes; ++lane)
      group.signalsSent(lane, distance) += prepared.semaphores.signalsTo(lane, distance);
}

void StepRunner::enqueueStep() {
  Device &device = *group.device;
  const FusedSteps &fused = tables->fused;
  const FusedSteps::Role &role = fused.roles[stepIndex];
  const int lane = step().lane;

  // The edge into a later member of a group is a gate.
  if (role.member == 0) {
    for (const int earlier : step().after) {
      const CounterValue announcement{
          group.fusionCounters.announcement(fused.roles[earlier].member),
          tables->announcedCounts[earlier]};
      if (fused.isAnnounced(earlier))
        device.awaitCounters(lane, {&announcement, 1});
      else
        device.await(lane, earlier);
    }
  }
  for (const int signal : tables->ownSignals[stepIndex])
    device.await(lane, signal);
  group.noteStep(stepIndex);
  kernels.useLane(lane, lane != computeLane && !fused.groups.empty());
  const bool isObserved = group.stepObserver && (role.group == FusedSteps::none || role.launches);
  if (isObserved)
    group.stepObserver(*bound, step(), /*isEnd=*/false);
  if (role.group == FusedSteps::none)
    std::visit([this](const auto &operation) { enqueue(operation); }, step().operation);
  else if (role.launches)
    enqueueGroup(fused.groups[role.group]);
  if (isObserved)
    group.stepObserver(*bound, step(), /*isEnd=*/true);

  if (role.gateOrdinal > 0) {
    const CounterValue gate = group.fusionCounters.gate(lane, role.gateOrdinal);
    device.writeCounters(lane, {&gate, 1});
  }
  if (tables->isAwaited[stepIndex])
    device.record(lane, stepIndex);
}

void StepRunner::enqueueGroup(const FusedGroup &members) {
  const auto &gemm = std::get<Gemm>(bound->variant.steps[members.steps.front()].operation);
  FusionCounters &counters = group.fusionCounters;
  std::array<GemmPart, Gemm::maxGroupSize> storage;
  const std::span parts = std::span(storage).first(members.steps.size());

  int64_t rows = 0;
  int64_t inputRow = std::numeric_limits<int64_t>::max();
  int64_t outputRow = inputRow;
  for (int member = 0; member < std::ssize(parts); ++member) {
    const Step &each = bound->variant.steps[members.steps[member]];
    GemmPart &part = parts[member];
    part.rows = {bound->firstRow(gemm.input.buffer, each.rows), bound->rowCount(each.rows)};
    rows += part.rows.count;
    inputRow = std::min(inputRow, part.rows.begin);
    outputRow = std::min(outputRow, bound->firstRow(gemm.output.buffer, each.rows));
    if (member > 0 && !each.after.empty())
      part.gate = counters.gate(bound->variant.steps[each.after.front()].lane,
                                tables->fused.roles[each.after.front()].gateOrdinal);
    if (members.announces && member + 1 < std::ssize(parts))
      part.done = counters.announcement(member);
  }
  for (GemmPart &part : parts)
    part.rows.begin -= inputRow;

  const uint32_t amount =
      kernels.gemmGroup(operands.gemmCall(gemm, rows, inputRow, outputRow), parts,
                        gemm.spareSms + (members.hasGates ? group.reservedSms : 0));
  for (int member = 0; member < std::ssize(parts); ++member)
    if (parts[member].done)
      tables->announcedCounts[members.steps[member]] = counters.expectAnnouncement(member, amount);
}

void StepRunner::unwind() noexcept {
  try {
    for (const int lane : tables->sideLanes) {
      const CounterValue last = group.fusionCounters.gate(lane, tables->fused.gatesPerLane[lane]);
      group.device->writeCounters(lane, {&last, 1});
    }
    for (const int lane : tables->sideLanes)
      group.device->order(lane, computeLane);
  } catch (...) { // NOLINT(bugprone-empty-catch): the device is lost, and the first error says why.
  }
}

std::string StepRunner::describeAwaitedRows(int peer) const {
  // A wait stands for the send before its signal, which every rank makes alike.
  std::optional<Rows> rows;
  if (const auto *wait = std::get_if<Wait>(&step().operation)) {
    std::array<std::optional<Rows>, maxLanes> lastSent;
    for (const Step &each : bound->variant.steps) {
      if (std::holds_alternative<Send>(each.operation))
        lastSent[each.lane] = each.rows;
      if (const auto *signal = std::get_if<Signal>(&each.operation);
          signal && signal->flag == wait->flag)
        rows = lastSent[each.lane];
    }
  } else {
    rows = step().rows;
  }
  const Range tokens =
      rows && rows->block != Rows::allBlocks
          ? bound->piece(rows->block, rows->shard == Rows::receiverShard ? group.rank : peer).tokens
          : bound->window.tokens;
  return tokens.count == 0 ? "no rows" : concat("rows ", tokens.begin, "-", tokens.end() - 1);
}

} // namespace tpo::runtime
