#pragma once

#include "plan/Head.h"
#include "tpo/tpo.h"

namespace tpo::runtime {

/// The rows of the shortest position table. Without one, as many as f32 angles can tell apart.
int64_t positionsOf(const plan::Plan &plan);

/// A caller's batch, checked, in storage that is sized once.
class Batch {
public:
  explicit Batch(const plan::Plan &plan);

  /// Throws `Error` for a batch that the plan cannot run.
  void assign(const tpo_batch_t &batch);
  /// Adds a last sequence that brings the batch up to `count` tokens. The shards stay as they are.
  void padTo(int64_t count);

  [[nodiscard]] int64_t tokens() const { return sequenceStarts.back(); }
  /// Of an output or an input, on a rank.
  [[nodiscard]] int64_t rowsOf(const plan::Plan &plan, int tensor, int rank) const;
  /// Equal for batches that run alike.
  [[nodiscard]] uint64_t digest() const;

  /// The first token of each non-empty sequence, then the token count.
  std::vector<int32_t> sequenceStarts;
  /// The position at which each of those sequences starts, or nothing if all start at 0.
  std::vector<int32_t> firstPositions;
  std::vector<int64_t> shardRows;
  /// Whether the head runs on `logitRows` only.
  bool choosesLogits = false;
  std::vector<int32_t> logitRows;
  /// The shards in which it then runs.
  std::vector<int64_t> logitShardRows;

  const std::optional<plan::Head> head;

private:
  void assignSequences(const tpo_batch_t &batch);
  void assignShards(const tpo_batch_t &batch);
  void assignLogitRows(const tpo_batch_t &batch);

  int64_t maxTokens;
  int64_t maxPositions;
};

} // namespace tpo::runtime
