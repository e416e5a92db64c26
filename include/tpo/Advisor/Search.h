// Ranks the layouts of a job.
#pragma once

#include "tpo/Advisor/Estimate.h"

namespace tpo::advisor {

/// What the search may vary. Whatever is fixed keeps its value in the job's recipe.
struct SearchSpace {
  bool isTpFixed = false;
  bool isPpFixed = false;
  bool isVppFixed = false;
  bool isCpFixed = false;
  bool isEpFixed = false;
  bool isMicroBatchFixed = false;
  bool isShardingFixed = false;
  bool isRecomputeFixed = false;
};

struct RankedLayout {
  Recipe recipe;
  Estimate estimate;
};

struct Dropped {
  std::string reason;
  int64_t count = 0;
  /// One of them, with its figures.
  std::string example;
};

struct SearchResult {
  /// Fastest first. Of layouts that differ only in `vpp`, the fastest stands for all.
  std::vector<RankedLayout> layouts;
  /// Commonest first.
  std::vector<Dropped> dropped;
  int64_t candidates = 0;
};

/// Keeps the `limit` fastest layouts that fit. Each is ranked with the job's overlap where that can
/// be delivered and pays, and otherwise with none. Throws `Error` if no layout even divides.
SearchResult search(Estimator &estimator, const SearchSpace &space, size_t limit);

} // namespace tpo::advisor
