// The cluster as the simulator should see it under another stack's kernels.
#pragma once

#include "CallTimes.h"
#include "tpo/Advisor/Job.h"

namespace tpo::advisor {

/// In FP8, all-gathers move half the bytes. Sums stay in 16 bits.
constexpr double fp8TpTrafficShare = 0.75;

/// With GEMMs at `share` of their rate. Attention keeps its own.
Cluster withGemmRate(Cluster cluster, double share);

/// Under the job's stack, for a TP group of `tp`, with GEMMs in FP8 or in 16 bits.
Cluster clusterUnder(const Job &job, int64_t tp, bool isFp8);

/// While `method` overlaps its GEMMs.
Cluster clusterUnder(Cluster cluster, const MethodCosts &method);

Method methodOf(Overlap overlap);

/// Which of tpo's strategies has the method's order of work, at an all-gather or at a
/// reduce-scatter. Empty for tpo, which chooses.
std::optional<std::string> strategyOf(Method method, bool gathers);

/// How long calls take under a method, from their simulated times without it and with it.
double microsUnder(const MethodCosts &method, const KernelTimes &serial,
                   const KernelTimes &overlapped);

/// Why `tp` ranks on these links cannot use the method, as a clause; empty if they can.
std::string findLinkObstacle(const network::Topology &topology, int64_t tp, Method method);

} // namespace tpo::advisor
