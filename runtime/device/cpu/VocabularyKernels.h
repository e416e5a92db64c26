#pragma once

#include "device/cpu/Row.h"
#include "device/cpu/Sequences.h"

namespace tpo::runtime::cpu {

/// The two ends of a model, where ranks hold parts of a vocabulary: embeddings and the loss.
class VocabularyKernels {
public:
  VocabularyKernels(plan::DType dtype, int64_t maxColumns)
      : elements(dtype), values(elements, maxColumns) {}

  void embed(const EmbedCall &call, const Sequences &sequences) const;
  void embedGrad(const EmbedGradCall &call, const Sequences &sequences);

  void logitStats(const LogitStatsCall &call);
  static void loss(const LossCall &call);
  static void lossSum(const LossSumCall &call);
  void lossGrad(const LossGradCall &call);

private:
  Elements elements;
  Row values;
};

} // namespace tpo::runtime::cpu
