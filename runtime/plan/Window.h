#pragma once

#include "plan/Plan.h"

#include <array>
#include <span>

namespace tpo::plan {

/// A run of consecutive tokens that a function handles in one go. Usually it is the whole batch.
struct Window {
  Range tokens;
  /// For each rank, which rows of its shard lie in the window.
  std::array<Range, maxRanks> shards{};
  /// For the simulator, if they are known: each sequence's first token, then the batch's count.
  std::span<const int32_t> sequenceStarts;
};

/// `tokens` rows dealt evenly to `tp` ranks.
std::vector<int64_t> evenShards(int64_t tokens, int tp);

/// Cuts a batch into windows that hold at most `maxShardRows` rows of any one shard.
///
/// A rank that owns every row would need an inbox tp times the usual size. Regions work row by
/// row, so such a batch goes through in several windows instead, and inboxes stay small.
class WindowCursor {
public:
  WindowCursor(std::span<const int64_t> shardRows, int64_t maxShardRows)
      : shardRows(shardRows), maxShardRows(maxShardRows) {}

  /// Returns false once every row has been handed out. An empty batch has no windows.
  bool next(Window &window);

private:
  std::span<const int64_t> shardRows;
  int64_t maxShardRows;
  size_t rank = 0;
  int64_t rowInShard = 0;
  int64_t token = 0;
};

/// The windows in which `function` handles a batch.
inline WindowCursor windowsOf(const Plan &plan, const Function &function,
                              std::span<const int64_t> shardRows) {
  return {shardRows, function.isRowWise() ? plan.maxShardRows : plan.maxTokens};
}

} // namespace tpo::plan
