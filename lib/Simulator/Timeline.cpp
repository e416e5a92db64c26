#include "Timeline.h"

#include "llvm/ADT/DenseMap.h"
#include "llvm/ADT/STLExtras.h"

#include <limits>

namespace tpo {

constexpr double never = std::numeric_limits<double>::infinity();

void Timeline::findSenders() {
  senders.assign(steps.size(), {});
  const auto keyOf = [&](int flag, int distance) { return (int64_t{flag} * tp) + distance; };
  llvm::DenseMap<int64_t, size_t> signals;
  for (const auto &[index, step] : llvm::enumerate(steps))
    if (const auto *signal = std::get_if<plan::Signal>(&step.operation))
      for (const int distance : signal->peers)
        signals[keyOf(signal->flag, distance)] = index;

  for (const auto &[index, step] : llvm::enumerate(steps)) {
    const auto *wait = std::get_if<plan::Wait>(&step.operation);
    if (!wait)
      continue;
    for (const int distance : wait->peers) {
      // The peer k away sees this rank tp - k away. A wait that nothing signals is given itself
      // to wait for, and so never ends.
      const Sender sender{ranks.size() == 1 ? 0 : distance,
                          signals.lookup_or(keyOf(wait->flag, tp - distance), index)};
      if (sender.distance != 0 || senders[index].empty() ||
          senders[index].back().step != sender.step)
        senders[index].push_back(sender);
    }
  }
}

void Timeline::play(std::span<const plan::Step> windowSteps, std::span<const StepCost> costs,
                    std::vector<StepSpan> *trace) {
  steps = windowSteps;
  findSenders();
  fork(costs);
  while (const std::optional<Request> request = runUntilContended())
    grant(*request);
  join();

  if (!trace)
    return;
  for (const auto &[index, rank] : llvm::enumerate(ranks))
    for (const auto &[step, times] : llvm::enumerate(rank.steps))
      if (times.readyAt < times.endAt)
        trace->push_back({static_cast<int>(index), &steps[step], times.readyAt, times.endAt});
}

double Timeline::spend(double micros) {
  const double start = endMicros();
  for (Rank &rank : ranks)
    rank.lanes[plan::computeLane].freeAt = start + micros;
  return start;
}

double Timeline::endMicros() const {
  double end = isDeadlocked ? never : 0;
  for (const Rank &rank : ranks)
    end = std::max(end, rank.lanes[plan::computeLane].freeAt);
  return end;
}

void Timeline::fork(std::span<const StepCost> costs) {
  laneSteps = {};
  for (const auto &[index, step] : llvm::enumerate(steps))
    laneSteps[step.lane].push_back(index);
  areSmsContended = llvm::any_of(llvm::enumerate(costs), [&](const auto &cost) {
    return cost.value().smMicros > 0 &&
           steps[cost.index() % steps.size()].lane != plan::computeLane;
  });
  for (auto [index, rank] : llvm::enumerate(ranks)) {
    rank.costs = costs.subspan(index * steps.size(), steps.size());
    rank.steps.assign(steps.size(), {never, never});
    const double start = rank.lanes[plan::computeLane].freeAt;
    rank.lanes.fill({0, start + sync.eventMicros});
    rank.lanes[plan::computeLane].freeAt = start;
  }
}

void Timeline::join() {
  for (Rank &rank : ranks) {
    double &end = rank.lanes[plan::computeLane].freeAt;
    for (const auto &[index, lane] : llvm::enumerate(rank.lanes)) {
      isDeadlocked |= lane.next < laneSteps[index].size();
      if (index != plan::computeLane && !laneSteps[index].empty())
        end = std::max(end, lane.freeAt + sync.eventMicros);
    }
  }
}

// Only links and SMs are contended, so other steps may run in any order. Once they all have, a
// request not yet made depends on one that is, and so the earliest known request is the earliest of
// all.
std::optional<Timeline::Request> Timeline::runUntilContended() {
  std::optional<Request> earliest;
  for (bool advanced = true; advanced;) {
    advanced = false;
    for (int rank = 0; rank < std::ssize(ranks); ++rank)
      for (int lane = 0; lane < plan::maxLanes; ++lane)
        advanced |= runLane(rank, lane, earliest);
  }
  return earliest;
}

bool Timeline::runLane(int rank, int lane, std::optional<Request> &earliest) {
  Rank &state = ranks[rank];
  bool advanced = false;
  while (state.lanes[lane].next < laneSteps[lane].size()) {
    const size_t step = laneSteps[lane][state.lanes[lane].next];
    const StepCost &cost = state.costs[step];
    const double edgesAt = edgesReadyAt(state, step);
    if (cost.stage && edgesAt != never) {
      runStage(state, step, edgesAt);
      advanced = true;
      continue;
    }
    const double readyAt = std::max(state.lanes[lane].freeAt, edgesAt);
    // Arriving at a collective can release the other ranks.
    advanced |= std::exchange(state.steps[step].readyAt, readyAt) != readyAt;

    const double startAt = std::max(readyAt, peersReadyAt(rank, step));
    if (startAt == never)
      break;
    const double heldMicros = cost.linkMicros + (areSmsContended ? cost.smMicros : 0);
    if (const bool isMember = cost.isFused && areSmsContended; isMember || heldMicros > 0) {
      const double requestAt = isMember ? state.memberEndsAt.value_or(startAt)
                                        : startAt + cost.deviceMicros - heldMicros;
      if (!earliest || requestAt < earliest->at)
        earliest = {rank, lane, requestAt};
      break;
    }
    finishStep(state, lane, startAt + cost.deviceMicros);
    advanced = true;
  }
  return advanced;
}

double Timeline::edgesReadyAt(const Rank &rank, size_t step) const {
  const StepCost &cost = rank.costs[step];
  double readyAt = 0;
  for (const int earlier : steps[step].after) {
    // A multi-GEMM kernel's counters are as quick as events.
    const bool isPolled = cost.stage || rank.costs[earlier].stage;
    const bool isCounted = !isPolled && (cost.followsMember || rank.costs[earlier].precedesMember);
    readyAt = std::max(readyAt, rank.steps[earlier].endAt +
                                    (isCounted ? fused.edgeMicros : sync.eventMicros));
  }
  return readyAt;
}

void Timeline::runStage(Rank &rank, size_t step, double readyAt) {
  const StepCost &cost = rank.costs[step];
  const double earlierEndAt = rank.lanes[plan::computeLane].freeAt;
  if (!cost.followsMember)
    rank.pool = {cost.stage->pairs, std::max(readyAt, earlierEndAt) + fused.launchMicros};
  if (cost.stage->producer != StepCost::Stage::noProducer)
    readyAt = std::max(readyAt, rank.steps[cost.stage->producer].tilesEndAt + sync.eventMicros);
  StepTimes &times = rank.steps[step];
  // A trace shows one step of a lane at a time.
  times.readyAt = std::max(readyAt, earlierEndAt);
  times.tilesEndAt = rank.pool.run(*cost.stage, readyAt);
  finishStep(rank, plan::computeLane, std::max(earlierEndAt, times.tilesEndAt));
}

void Timeline::grant(const Request &request) {
  Rank &rank = ranks[request.rank];
  const size_t step = laneSteps[request.lane][rank.lanes[request.lane].next];
  const StepCost &cost = rank.costs[step];
  if (cost.isFused) {
    advanceMember(rank, cost, request.at);
  } else if (rank.isInGroup && cost.smMicros > 0) {
    finishStep(rank, request.lane, runUnderGroup(rank, cost, request.at));
  } else {
    double &freeAt = cost.linkMicros > 0 ? rank.linkFreeAt : rank.smsFreeAt;
    freeAt = std::max(freeAt, request.at) + cost.linkMicros + cost.smMicros;
    finishStep(rank, request.lane, freeAt);
  }
}

void Timeline::advanceMember(Rank &rank, const StepCost &cost, double at) {
  if (!rank.memberEndsAt) {
    rank.memberEndsAt = (cost.followsMember ? at : std::max(at, rank.smsFreeAt)) + cost.smMicros;
    rank.isInGroup = true;
    return;
  }
  rank.memberEndsAt.reset();
  rank.isInGroup = cost.precedesMember;
  if (!rank.isInGroup)
    rank.smsFreeAt = std::max(rank.smsFreeAt, at);
  finishStep(rank, plan::computeLane, at);
}

double Timeline::runUnderGroup(Rank &rank, const StepCost &cost, double at) const {
  const double micros = cost.smMicros / fused.rowKernelSpeed;
  // A kernel that is spinning in a wait loses no time.
  if (rank.memberEndsAt)
    *rank.memberEndsAt += fused.rowKernelLoss * micros;
  return rank.smsFreeAt = std::max(rank.smsFreeAt, at) + micros;
}

double Timeline::peersReadyAt(int rank, size_t step) const {
  double readyAt = 0;
  for (const Sender &sender : senders[step])
    readyAt =
        std::max(readyAt, ranks[(rank + sender.distance) % ranks.size()].steps[sender.step].endAt);
  if (std::holds_alternative<plan::Collective>(steps[step].operation))
    for (const Rank &peer : ranks)
      readyAt = std::max(readyAt, peer.steps[step].readyAt);
  return readyAt;
}

void Timeline::finishStep(Rank &rank, int lane, double endAt) {
  Lane &state = rank.lanes[lane];
  rank.steps[laneSteps[lane][state.next++]].endAt = endAt;
  state.freeAt = endAt;
}

} // namespace tpo
