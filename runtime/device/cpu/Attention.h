#pragma once

#include "device/cpu/Elements.h"

namespace tpo::runtime::cpu {

/// Attention over blocks of queries and keys with a running softmax, so that its memory does not
/// grow with the sequence.
class Attention {
public:
  Attention(plan::DType dtype, int64_t maxHeadDim);

  /// `starts` is as in `Kernels::setSequences`.
  void run(const AttentionCall &call, std::span<const int32_t> starts);

private:
  void attend(const AttentionCall &call, int64_t sequenceStart, plan::Range queryRows,
              int64_t head);
  /// Turns a block of scores into softmax numerators, and rescales what earlier blocks gave.
  void weighScores(const AttentionCall &call, plan::Range queryRows, plan::Range keyRows);

  Elements elements;
  std::vector<float> queries;
  std::vector<float> keysOrValues;
  std::vector<float> scores;
  /// For each query, over the keys so far. The sums are relative to the largest score.
  std::vector<float> largestScores;
  std::vector<float> weightSums;
  std::vector<float> valueSums;
};

} // namespace tpo::runtime::cpu
