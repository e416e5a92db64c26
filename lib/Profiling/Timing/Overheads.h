#pragma once

#include "Stopwatch.h"

#include <array>

namespace tpo::timing {

/// What the runtime's events, signals, waits and small copies cost on the first GPU.
struct Overheads {
  /// Batches are timed with this many peers, and named as in "signal_7" and "kernel_and_wait_1".
  static constexpr std::array peerCounts{1, 7};

  std::map<std::string, Measurement> times;
  /// Each way, with both in use.
  double pcieGigabytesPerSecond = 0;
};

Overheads measureOverheads(int rounds, const std::function<void()> &beforeRound = {});

} // namespace tpo::timing
