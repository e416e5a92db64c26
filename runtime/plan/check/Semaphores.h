#pragma once

#include "plan/Plan.h"

namespace tpo::plan {

/// Maps a variant's flags onto counters.
///
/// Each rank has one counter for every (peer, lane) pair, which that peer's lane counts up with
/// every signal. A wait is then "at least the n-th signal of this call". Counters never reset, so
/// no call can mistake an earlier one's signal for its own.
class SemaphoreTable {
public:
  struct Entry {
    /// The peer's distance, as the step gives it.
    int distance = 0;
    /// The lane that signals.
    int lane = 0;
    /// Counts from 1 within a call.
    uint32_t ordinal = 0;
  };

  /// Throws `Error` for a wait that no step of the variant signals.
  SemaphoreTable(const Variant &variant, int tp);

  /// One entry for each peer of a signal or a wait; none for other steps.
  [[nodiscard]] const std::vector<Entry> &entriesOf(size_t step) const { return entries[step]; }
  /// How many signals a call sends from `lane` to the peer `distance` away.
  [[nodiscard]] uint32_t signalsTo(int lane, int distance) const {
    return totals[(distance * maxLanes) + lane];
  }

private:
  std::vector<std::vector<Entry>> entries;
  std::vector<uint32_t> totals;
};

} // namespace tpo::plan
