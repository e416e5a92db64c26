// The verdict on a job: whether overlap pays, and what would help most.
#pragma once

#include "tpo/Advisor/Estimate.h"

#include "llvm/ADT/ArrayRef.h"

namespace tpo::advisor {

/// What one way of overlapping TP collectives does for the job.
struct OverlapOutcome {
  Overlap method = Overlap::Off;
  double stepMicros = 0;
  /// The step with overlap off over the step with this method, minus 1.
  double gain = 0;
  /// From this many tokens in a micro-batch up, a layer is faster with it. Empty if it never is.
  std::optional<int64_t> breakEvenTokens;
  /// Why the method cannot be used here, as a clause; its gain is then 0.
  std::string whyUnavailable;
  /// Why tpo is slower than overlap off, as a clause; empty unless it is.
  std::string lossReason;
};

/// Another recipe for the same job.
struct Change {
  Recipe recipe;
  Estimate estimate;
  /// In tokens a second, over the job as it can run today.
  double gain = 0;
};

/// One layer, at one TP size and token count.
struct SweepPoint {
  int64_t tp = 0;
  int64_t tokens = 0;
  /// As `tpCommShare` and `gainLimit` of `Advice`.
  double commShare = 0;
  double gainLimit = 0;
  /// In the order of `overlapMethods`.
  std::array<double, overlapMethods.size()> gains{};

  /// The host takes longer to enqueue the layer than the GPU to run it, transfers included.
  [[nodiscard]] bool isHostBound() const { return gainLimit < 1e-6; }
};

/// The step times that different releases of a framework may give.
struct StepRange {
  double leastMicros = 0;
  double mostMicros = 0;
};

struct Advice {
  /// With the recipe's own overlap.
  Estimate estimate;
  /// The step with overlap off, and the same if TP collectives took no time.
  TimeBreakdown off;
  TimeBreakdown withFreeTp;
  /// In the order of `overlapMethods`.
  std::vector<OverlapOutcome> outcomes;
  /// What today's runtime lacks to run this job; empty if it can.
  std::string tpoCaveat;
  /// Only for a mixture of experts.
  std::optional<StepRange> range;
  /// Nearby recipes that fit and are faster, best first. If the job does not fit, any that do.
  std::vector<Change> changes;

  /// The share of the step that TP collectives take with overlap off. No overlap saves more.
  [[nodiscard]] double tpCommShare() const { return off.tensorCommMicros / off.totalMicros(); }
  /// The gain if they took no time. The host or other transfers may take up some of what they free.
  [[nodiscard]] double gainLimit() const {
    return (off.totalMicros() / withFreeTp.totalMicros()) - 1;
  }
};

Advice advise(Estimator &estimator);

/// For each of `tps` that suits the model, token counts from 512 to 65,536.
std::vector<SweepPoint> sweep(const Job &job, llvm::ArrayRef<int64_t> tps);

/// The same counts and the job's own, in the job's layout.
std::vector<SweepPoint> sweepTokens(const Job &job);

std::optional<StepRange> rangeOf(const Job &job, double stepMicros);

enum class Pace { Faster, AsExpected, Slower, FarSlower };
constexpr std::array paceNames{"faster", "as-expected", "slower", "far-slower"};

/// Compares a measured step with the predicted one, allowing for the model's error.
Pace judgePace(const Job &job, double predictedMicros, double measuredMicros);

} // namespace tpo::advisor
