// Finds the fastest schedule of one region for each range of token counts.
#pragma once

#include "Lanes.h"

#include "llvm/ADT/ArrayRef.h"

namespace tpo {

struct Candidate {
  plan::Strategy strategy = plan::Strategy::Serial;
  std::vector<int64_t> blocks = {1};
};

/// Serial comes first.
llvm::ArrayRef<Candidate> getCandidates();

struct RangeDecision {
  int64_t fromTokens = 0;
  /// With its lanes assigned. Its `maxTokens` ends the range.
  LaneAssignment chosen;
  /// With no overlap, at the end of the range.
  Timing serial;
  /// Why the strategy that was asked for had to give way to the best of the others, if it did.
  std::string obstacle;
};

/// `model.function` has one variant for each of `getCandidates()`, fresh from expansion. Covers the
/// counts from `fromTokens` to the plan's capacity, in rising order. With no `forced` strategy, all
/// compete.
std::vector<RangeDecision> searchSchedules(const CostModel &model, int64_t fromTokens,
                                           std::optional<plan::Strategy> forced);

} // namespace tpo
