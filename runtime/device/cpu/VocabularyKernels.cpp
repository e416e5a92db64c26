#include "device/cpu/VocabularyKernels.h"

#include <array>
#include <cmath>
#include <cstring>

namespace tpo::runtime::cpu {
namespace {

/// A NaN in every element type.
constexpr int allOnes = 0xFF;

bool holds(plan::Range range, int64_t id) { return id >= range.begin && id < range.end(); }

float logSumExp(std::span<const float> values) {
  const float largest = std::ranges::max(values);
  if (largest == -INFINITY)
    return largest;
  double sum = 0;
  for (const float value : values)
    sum += std::exp(value - largest);
  return largest + static_cast<float>(std::log(sum));
}

} // namespace

void VocabularyKernels::embed(const EmbedCall &call, const Sequences &sequences) const {
  const plan::Range local = call.vocabulary.local;
  const int64_t columns = call.output.columns;
  forEachRow(call.runs, [&](const RowRun &row) {
    const int64_t id = call.ids ? call.ids[row.token] : sequences.positionOf(row.token);
    void *output = elements.at(call.output, row.outputRow);
    if (holds(local, id))
      std::memcpy(output, elements.at(call.table, (id - local.begin) * columns),
                  elements.bytes(columns));
    else
      std::memset(output, holds({0, call.vocabulary.size}, id) ? 0 : allOnes,
                  elements.bytes(columns));
  });
}

void VocabularyKernels::embedGrad(const EmbedGradCall &call, const Sequences &sequences) {
  const plan::Range local = call.vocabulary.local;
  forEachRow(call.runs, [&](const RowRun &row) {
    const int64_t id = call.ids ? call.ids[row.token] : sequences.positionOf(row.token);
    if (holds(local, id) && id != call.padding)
      add(values.load(call.outputGrad, row.inputRow),
          call.tableGrad + ((id - local.begin) * call.outputGrad.columns));
  });
}

void VocabularyKernels::logitStats(const LogitStatsCall &call) {
  const plan::Range local = call.vocabulary.local;
  forEachRow(call.runs, [&](const RowRun &row) {
    const std::span<const float> logits = values.load(call.logits, row.inputRow);
    const int32_t label = call.labels[row.token];
    float *stats = floatsAt(call.stats, row.outputRow);
    stats[0] = logSumExp(logits);
    stats[1] = holds(local, label) ? logits[label - local.begin] : 0;
  });
}

void VocabularyKernels::loss(const LossCall &call) {
  std::array<float, plan::maxRanks> logSums{};
  forEachRow(call.runs, [&](const RowRun &row) {
    float labelLogit = 0;
    for (size_t rank = 0; rank < call.stats.size(); ++rank) {
      const float *stats = floatsAt(call.stats[rank], row.inputRow);
      logSums[rank] = stats[0];
      labelLogit += stats[1];
    }
    const int32_t label = call.labels[row.token];
    float *result = floatsAt(call.result, row.outputRow);
    result[0] = logSumExp(std::span(logSums).first(call.stats.size()));
    // A row of NaN spoils the gradients even without a label, so the loss shows it.
    if (label == plan::ignoredLabel)
      result[1] = std::isnan(result[0]) ? NAN : 0;
    else
      result[1] = holds({0, call.vocabularySize}, label) ? result[0] - labelLogit : NAN;
  });
}

void VocabularyKernels::lossSum(const LossSumCall &call) {
  double sum = 0;
  for (int64_t row = 0; row < call.rows; ++row)
    sum += floatsAt(call.losses, row)[1];
  call.totals[0] = static_cast<float>(sum);
  call.totals[1] = static_cast<float>(
      call.rows - std::count(call.labels, call.labels + call.rows, plan::ignoredLabel));
}

void VocabularyKernels::lossGrad(const LossGradCall &call) {
  const plan::Range local = call.vocabulary.local;
  forEachRow(call.runs, [&](const RowRun &row) {
    const std::span<float> grad = values.load(call.logits, row.inputRow);
    const int32_t label = call.labels[row.token];
    if (holds({0, call.vocabulary.size}, label)) {
      const float logSum = floatsAt(call.losses, row.token)[0];
      for (float &value : grad)
        value = std::exp(value - logSum);
      if (holds(local, label))
        grad[label - local.begin] -= 1;
      scale(grad, *call.scale);
    } else {
      std::ranges::fill(grad, label == plan::ignoredLabel ? 0.0F : NAN);
    }
    elements.store(grad, elements.at(call.logitsGrad, row.outputRow));
  });
}

} // namespace tpo::runtime::cpu
