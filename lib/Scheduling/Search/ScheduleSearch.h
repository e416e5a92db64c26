// Finds the fastest schedule of a group of regions for each range of token counts.
#pragma once

#include "RegionGroup.h"
#include "tpo/Scheduling/Choices.h"

namespace tpo {

struct RangeDecision {
  int64_t fromTokens = 0;
  /// Its pick's `maxTokens` ends the range.
  ScheduledCandidate chosen;
  /// With no overlap, at the end of the range.
  ScheduledCandidate serial;
  /// Why the strategy that was asked for had to give way to the best of the others, if it did.
  std::string fallbackReason;
  /// At the end of the range, fastest first.
  std::vector<Alternative> alternatives;
};

/// Covers the counts from `fromTokens` to the plan's capacity, in rising order. With no `forced`
/// strategy, all compete.
std::vector<RangeDecision> searchSchedules(const RegionGroup &group, int64_t fromTokens,
                                           const std::optional<std::string> &forced);

} // namespace tpo
