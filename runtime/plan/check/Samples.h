#pragma once

#include <cstdint>
#include <vector>

namespace tpo::plan::check {

/// Distinct shard vectors of `fewestTokens` to `mostTokens` rows, with no shard above
/// `maxShardRows`. They reach the extremes of every buffer, and make pieces uneven and empty.
std::vector<std::vector<int64_t>> sampleShards(int tp, int64_t fewestTokens, int64_t mostTokens,
                                               int64_t maxShardRows);

} // namespace tpo::plan::check
