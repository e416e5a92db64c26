// Which cuBLASLt algorithms to time, and which to keep. Nothing here needs CUDA.
#pragma once

#include "plan/Plan.h"
#include "tpo/Profiling/Measurements.h"
#include "tpo/Simulator/Cluster.h"

#include <set>

namespace tpo::profile {

/// A GEMM for every row count up to `mostRows`.
struct GemmFamily {
  plan::GemmKind kind = plan::GemmKind::Forward;
  int64_t inputColumns = 0;
  int64_t outputColumns = 0;
  int64_t mostRows = 0;

  auto operator<=>(const GemmFamily &) const = default;
};

/// Those of every rank.
std::set<GemmFamily> gemmsOf(const plan::Plan &plan);

/// Cuts the family's rows at powers of two. The ranges have no algorithm yet.
std::vector<plan::GemmChoice> rangesOf(const GemmFamily &family);

/// The row counts that stand for a range. An algorithm's tiles may suit one of them by chance.
std::vector<int64_t> trialRowsOf(const plan::GemmChoice &range);

/// For each range, the algorithm that clearly beats the library's first choice, if one does.
std::vector<TimedGemmChoice> chooseAlgorithms(const std::vector<AlgorithmSamples> &ranges);

} // namespace tpo::profile
