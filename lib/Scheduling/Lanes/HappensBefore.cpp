#include "HappensBefore.h"

#include <algorithm>

namespace tpo {

HappensBefore::HappensBefore(int tp)
    : tp(tp), laneEnds(plan::maxLanes, Clock(static_cast<size_t>(tp) * plan::maxLanes, -1)) {}

size_t HappensBefore::slot(int distance, int lane) const {
  return (static_cast<size_t>(distance % tp) * plan::maxLanes) + lane;
}

void HappensBefore::merge(Clock &clock, const Clock &peer, int distance) const {
  size_t here = slot(distance, 0);
  for (const int step : peer) {
    clock[here] = std::max(clock[here], step);
    here = here + 1 < clock.size() ? here + 1 : 0;
  }
}

void HappensBefore::append(const plan::Step &step) {
  const int index = static_cast<int>(lanes.size());
  const auto barrier = [&](Clock &clock) {
    const Clock own = clock;
    for (int peer = 1; peer < tp; ++peer)
      merge(clock, own, peer);
  };
  const bool isCollective = std::holds_alternative<plan::Collective>(step.operation);

  Clock &clock = laneEnds[step.lane];
  for (const int earlier : step.after)
    merge(clock, ends[earlier], 0);
  if (isCollective)
    barrier(clock);
  starts.push_back(clock);

  clock[slot(0, step.lane)] = index;
  if (isCollective)
    barrier(clock);
  if (const auto *wait = std::get_if<plan::Wait>(&step.operation))
    for (const int peer : wait->peers)
      if (const int signal = signalOf(wait->flag, peer); signal >= 0)
        merge(clock, ends[signal], peer);
  if (const auto *signal = std::get_if<plan::Signal>(&step.operation))
    for (const int peer : signal->peers)
      signals[{signal->flag, tp - peer}] = index;
  ends.push_back(clock);
  lanes.push_back(step.lane);
}

bool HappensBefore::precedes(int first, int distance, int second) const {
  return starts[second][slot(distance, lanes[first])] >= first;
}

bool HappensBefore::precedesNext(int step, int distance, int lane) const {
  return laneEnds[lane][slot(distance, lanes[step])] >= step;
}

int HappensBefore::signalOf(int flag, int distance) const {
  const auto found = signals.find({flag, distance});
  return found == signals.end() ? -1 : found->second;
}

} // namespace tpo
