#pragma once

#include "plan/Plan.h"
#include "tpo/tpo.h"

namespace tpo::harness {

/// Packed sequences, and the ranks that own their rows.
struct Batch {
  std::vector<int64_t> lengths;
  /// Empty for an even split.
  std::vector<int64_t> shardRows = {};
  /// Batches with different numbers get different inputs.
  int64_t number = 0;
  /// One of each for every token, or none for seeded ones. `labels[t]` is the target of row t.
  /// They must be within the vocabulary; see TokenIds.h.
  std::vector<int32_t> tokenIds = {};
  std::vector<int32_t> labels = {};

  [[nodiscard]] int64_t tokens() const;
  [[nodiscard]] plan::Range shardOf(int rank, int tp) const;
  /// The rows that `rank` holds of a tensor of this shape.
  [[nodiscard]] plan::Range rowsOn(const plan::Shape &shape, int rank, int tp) const;
  /// Points into this batch.
  [[nodiscard]] tpo_batch_t view() const;
  /// Throws unless `plan` can run it.
  void requireValidFor(const plan::Plan &plan) const;
};

/// The columns of the whole tensor that `rank` holds, one range for each part.
std::vector<plan::Range> columnsOn(const plan::Shape &shape, int rank, int tp);

} // namespace tpo::harness
