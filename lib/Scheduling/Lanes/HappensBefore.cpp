#include "HappensBefore.h"

#include <algorithm>

namespace tpo {

HappensBefore::HappensBefore(int tp)
    : tp(tp), clockSize(static_cast<size_t>(tp) * plan::maxLanes),
      laneEnds(plan::maxLanes * clockSize, -1) {}

HappensBefore::Clock HappensBefore::clockOf(std::vector<int> &clocks, int index) const {
  return Clock(clocks).slice(index * clockSize, clockSize);
}

size_t HappensBefore::slot(int distance, int lane) const {
  return (static_cast<size_t>(distance % tp) * plan::maxLanes) + lane;
}

void HappensBefore::merge(Clock clock, llvm::ArrayRef<int> peer, int distance) const {
  const auto raise = [](Clock target, llvm::ArrayRef<int> source) {
    std::ranges::transform(source, target, target.begin(), std::ranges::max);
  };
  // The peer's clock, rotated by its distance.
  const size_t shift = slot(distance, 0);
  raise(clock.drop_front(shift), peer.drop_back(shift));
  raise(clock, peer.take_back(shift));
}

void HappensBefore::append(const plan::Step &step) {
  const int index = static_cast<int>(lanes.size());
  const auto barrier = [&](Clock clock) {
    const std::vector<int> own = clock.vec();
    for (int peer = 1; peer < tp; ++peer)
      merge(clock, own, peer);
  };
  const bool isCollective = std::holds_alternative<plan::Collective>(step.operation);

  const Clock clock = clockOf(laneEnds, step.lane);
  for (const int earlier : step.after)
    merge(clock, clockOf(ends, earlier), 0);
  if (isCollective)
    barrier(clock);
  llvm::append_range(starts, clock);

  clock[slot(0, step.lane)] = index;
  if (isCollective)
    barrier(clock);
  if (const auto *wait = std::get_if<plan::Wait>(&step.operation))
    for (const int peer : wait->peers)
      if (const int signal = signalOf(wait->flag, peer); signal >= 0)
        merge(clock, clockOf(ends, signal), peer);
  if (const auto *signal = std::get_if<plan::Signal>(&step.operation))
    for (const int peer : signal->peers)
      signals[{signal->flag, tp - peer}] = index;
  llvm::append_range(ends, clock);
  lanes.push_back(step.lane);
}

bool HappensBefore::precedes(int first, int distance, int second) const {
  return starts[(second * clockSize) + slot(distance, lanes[first])] >= first;
}

bool HappensBefore::precedesNext(int step, int distance, int lane) const {
  return laneEnds[(lane * clockSize) + slot(distance, lanes[step])] >= step;
}

int HappensBefore::signalOf(int flag, int distance) const {
  return signals.lookup_or({flag, distance}, -1);
}

} // namespace tpo
