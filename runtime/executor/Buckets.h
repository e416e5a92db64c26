#pragma once

#include "executor/Group.h"
#include "executor/TensorTable.h"

#include <map>

namespace tpo::runtime {

/// The token counts at which an executable has been captured in graphs, and how smaller batches are
/// padded to them. Its functions throw `Error`.
class Buckets {
public:
  Buckets(const plan::Plan &plan, Group &group);

  /// Refuses what a graph cannot replay. Returns the most sequences that a replay can have, its
  /// padding included.
  [[nodiscard]] int64_t sequencesToCapture(const tpo_batch_t &request, const Batch &bucket) const;
  void add(const tpo_batch_t &request, const Batch &bucket);
  /// Enqueues, into the graph, the zeroing of the padding in all tensors of one role.
  void clearPadding(plan::Tensor::Role role, const TensorTable &table, const Batch &bucket) const;

  /// Refuses a batch that does not fit the bucket.
  void check(int64_t bucketTokens, const tpo_batch_t &request, const Batch &batch) const;
  /// Enqueues the count at which later replays find that their padding begins.
  void setTokens(int64_t tokens) const;

private:
  struct Limits {
    int64_t sequences = 0;
    int64_t logitRows = 0;
  };

  [[nodiscard]] uint32_t *tokenCount() const { return reinterpret_cast<uint32_t *>(memory.get()); }

  const plan::Plan &plan;
  Group &group;
  Memory memory;
  /// By token count, and whether the bucket chooses its logits.
  std::map<std::pair<int64_t, bool>, Limits> limits;
};

} // namespace tpo::runtime
