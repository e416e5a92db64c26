#pragma once

#include "device/cpu/Elements.h"

namespace tpo::runtime::cpu {

/// Attention's gradient, block by block. It goes over the scores twice, by queries and by keys, so
/// that every sum is complete in f32 before it is stored, in memory that no sequence can outgrow.
class AttentionGrad {
public:
  AttentionGrad(plan::DType dtype, int64_t maxHeadDim);

  /// `starts` is as in `Kernels::setSequences`.
  void run(const AttentionGradCall &call, std::span<const int32_t> starts);

private:
  void sumForQueries(const AttentionGradCall &call, plan::Range sequence, plan::Range queryRows,
                     int64_t head);
  void sumForKeys(const AttentionGradCall &call, plan::Range sequence, plan::Range keyRows,
                  int64_t keyHead);
  void loadQueries(const AttentionGradCall &call, plan::Range rows, int64_t head);
  void loadKeys(const AttentionCall &call, plan::Range rows, int64_t keyHead);
  /// Fills `weights` and `scoreGrads` for what is loaded.
  void differentiateScores(const AttentionCall &call, plan::Range queryRows, plan::Range keyRows,
                           int64_t head);

  Elements elements;
  std::vector<float> queries;
  std::vector<float> outputs;
  std::vector<float> outputGrads;
  std::vector<float> keys;
  std::vector<float> values;
  /// Queries x keys: the softmax, and the gradient of the scores before their scaling.
  std::vector<float> weights;
  std::vector<float> scoreGrads;
  std::vector<float> queryGrads;
  std::vector<float> keyGrads;
  std::vector<float> valueGrads;
};

} // namespace tpo::runtime::cpu
