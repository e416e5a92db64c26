#pragma once

#include "plan/Plan.h"

namespace tpo::plan::check {

/// A step as one rank runs it.
struct Event {
  int step = 0;
  int rank = 0;

  bool operator==(const Event &) const = default;
};

/// The happens-before relation of one call, as vector clocks over rank x lane.
///
/// All ranks run the same steps, name peers by distance, and signal even when they have no rows. So
/// the relation is the same for every batch, and one rank's clocks, rotated, are every rank's.
class Ordering {
public:
  /// Throws `Violation` if the variant can deadlock. If it cannot, every step depends only on steps
  /// listed before it, on any rank, so the list is one order in which all ranks can run together.
  Ordering(const Variant &variant, int tp);

  /// Whether `first` is sure to finish before `second` touches memory.
  [[nodiscard]] bool precedes(Event first, Event second) const {
    const int distance = first.rank - second.rank + (first.rank < second.rank ? tp : 0);
    return atStart[second.step][slot(distance, variant.steps[first.step].lane)] >= first.step;
  }

  /// Whether the peer is sure to have left its previous call before `step` touches memory.
  [[nodiscard]] bool peerHasBegun(int step, int distance) const;
  /// Whether `step` is sure to finish before the peer leaves this call.
  [[nodiscard]] bool peerOutlasts(int step, int distance) const;

private:
  /// For each lane of each rank, by distance: the last step known to have finished there.
  using Clock = std::vector<int>;
  static constexpr int nothingKnown = -2;
  static constexpr int callBegun = -1;

  static size_t slot(int distance, int lane) { return (distance * maxLanes) + lane; }
  /// Adds to `clock` what the rank `distance` away knows by its clock `theirs`.
  static void learn(Clock &clock, const Clock &theirs, int distance);

  const Variant &variant;
  int tp;
  std::vector<Clock> atStart;
  Clock atCallEnd;
};

} // namespace tpo::plan::check
