#pragma once

#include "plan/Plan.h"
#include "tpo/tpo.h"

namespace tpo::runtime {

/// A caller's batch, checked, in storage that is sized once.
class Batch {
public:
  explicit Batch(const plan::Plan &plan);

  /// Throws `Error` for a batch that the plan cannot run.
  void assign(const tpo_batch_t &batch);

  [[nodiscard]] int64_t tokens() const { return sequenceStarts.back(); }

  /// The first token of each non-empty sequence, then the token count.
  std::vector<int32_t> sequenceStarts;
  std::vector<int64_t> shardRows;

private:
  int64_t maxTokens;
};

} // namespace tpo::runtime
