// The cluster as the simulator should see it under another stack's kernels.
#pragma once

#include "CallTimes.h"
#include "tpo/Advisor/Job.h"

namespace tpo::advisor {

/// NVFP4 has an FP8 scale for every 16 values.
constexpr double fp4Bytes = 0.5 + (1.0 / 16);

/// An element of what the recipe's GEMMs read.
inline double operandBytesOf(const Recipe &recipe) {
  if (recipe.precision == Precision::Fp4)
    return fp4Bytes;
  return recipe.precision == Precision::Fp8 ? 1 : 2;
}

/// What selects a recipe's kernels.
struct Kernels {
  int64_t tp = 1;
  /// Empty for GEMMs in 16 bits.
  std::optional<Fp8Recipe> fp8;
  /// They are in FP4, whose casts cost what those of `fp8` do.
  bool isFp4 = false;
  bool hasUnfusedAttention = false;
  /// What a GEMM reads for each weight.
  double bytesPerWeight = 2;

  auto operator<=>(const Kernels &) const = default;
};

/// Of the layers' GEMMs, less those that stay in 16 bits.
Kernels kernelsOf(const Job &job, const Recipe &recipe);

/// Of those, and of both ends of the model.
Kernels wideKernelsOf(const Job &job, const Recipe &recipe);

/// The bytes of a layer's all-gathers and reduce-scatters, over those in 16 bits.
double tpTrafficShare(const Stack &stack, const Kernels &kernels);

/// With GEMMs at `share` of their rate. Attention keeps its own.
Cluster withGemmRate(Cluster cluster, double share);

/// Under the job's stack. Narrow weights show as a faster memory, so only GEMMs may be priced on
/// it.
Cluster clusterUnder(const Job &job, const Kernels &kernels);

/// While `method` overlaps its GEMMs.
Cluster clusterUnder(Cluster cluster, const MethodCosts &method);

/// The compiler's choice jumps between schedules that nearly tie, in either direction. So schedules
/// are chosen only on a ladder of fixed links, each rung twice as fast as the last, and a job takes
/// the best of those up to the first that is as fast as its own links. A faster link only adds to
/// them.
///
/// Rung 0, which every job has, is the profile's node unscaled, or 400 Gbit/s for each GPU.
int countLinkRungs(const Job &job, int64_t tp);
Cluster onLinkRung(const Job &job, Cluster cluster, int64_t tp, int rung);

Method methodOf(Overlap overlap);

/// Which of tpo's strategies has the method's order of work, at an all-gather or at a
/// reduce-scatter. Empty for tpo, which chooses.
std::optional<std::string> strategyOf(Method method, bool gathers);

/// How long calls take under a method, from their simulated times without it and with it.
double microsUnder(const MethodCosts &method, const KernelTimes &serial,
                   const KernelTimes &overlapped);

/// Why `tp` ranks on these links cannot use the method, as a clause; empty if they can.
std::string whyUnsupportedOnLinks(const network::Topology &topology, int64_t tp, Method method);

} // namespace tpo::advisor
