// Reads the simulator's timeline of a plan's calls.
#pragma once

#include "plan/Plan.h"
#include "tpo/Advisor/Estimate.h"

#include "llvm/ADT/ArrayRef.h"

namespace tpo::advisor {

/// Device time by kind of work, without attention, and the time to enqueue it all.
struct KernelTimes {
  double gemmMicros = 0;
  double rowMicros = 0;
  /// Whatever the calls take beyond their kernels.
  double commMicros = 0;
  double hostMicros = 0;

  [[nodiscard]] double deviceMicros() const { return gemmMicros + rowMicros + commMicros; }
};

struct PassTimes {
  KernelTimes forward;
  KernelTimes backward;
};

/// The calls, one after another, on `tokens` rows dealt evenly.
KernelTimes timeCalls(const Cluster &cluster, const plan::Plan &plan,
                      llvm::ArrayRef<plan::Call> calls, int64_t tokens);

/// Appends the first rank's steps to the timeline.
void traceCalls(const Cluster &cluster, const plan::Plan &plan, llvm::ArrayRef<plan::Call> calls,
                int64_t tokens, bool isBackward, LayerTimeline &timeline);

} // namespace tpo::advisor
