#include "device/cpu/Attention.h"

#include "device/cpu/AttentionBlocks.h"
#include "device/cpu/Blas.h"
#include "device/cpu/Row.h"

#include <cmath>

namespace tpo::runtime::cpu {

Attention::Attention(plan::DType dtype, int64_t maxHeadDim)
    : elements(dtype), queries(queryBlockRows * maxHeadDim),
      keysOrValues(keyBlockRows * maxHeadDim), scores(queryBlockRows * keyBlockRows),
      largestScores(queryBlockRows), weightSums(queryBlockRows),
      valueSums(queryBlockRows * maxHeadDim) {}

void Attention::run(const AttentionCall &call, std::span<const int32_t> starts) {
  forEachSequence(starts, [&](plan::Range sequence) {
    for (int64_t head = 0; head < call.query.columns / call.headDim; ++head)
      forEachBlock(sequence, queryBlockRows,
                   [&](plan::Range rows) { attend(call, sequence.begin, rows, head); });
  });
}

void Attention::attend(const AttentionCall &call, int64_t sequenceStart, plan::Range queryRows,
                       int64_t head) {
  const int64_t headDim = call.headDim;
  const plan::Range queryColumns{head * headDim, headDim};
  const plan::Range keyColumns{head / headsPerKey(call) * headDim, headDim};

  elements.loadBlock(call.query, queryRows, queryColumns, queries.data());
  scale(std::span(queries).first(queryRows.count * headDim), scoreScale(call));
  std::fill_n(largestScores.begin(), queryRows.count, -INFINITY);
  std::fill_n(weightSums.begin(), queryRows.count, 0.0F);
  std::fill_n(valueSums.begin(), queryRows.count * headDim, 0.0F);

  const int64_t firstKey = firstVisibleKey(call, queryRows.begin, sequenceStart);
  forEachBlock({firstKey, queryRows.end() - firstKey}, keyBlockRows, [&](plan::Range keyRows) {
    elements.loadBlock(call.key, keyRows, keyColumns, keysOrValues.data());
    sgemm({.rows = queryRows.count,
           .columns = keyRows.count,
           .depth = headDim,
           .left = queries.data(),
           .leftPitch = headDim,
           .right = keysOrValues.data(),
           .rightPitch = headDim,
           .transposeRight = true,
           .output = scores.data(),
           .outputPitch = keyRows.count});
    weighScores(call, queryRows, keyRows);
    elements.loadBlock(call.value, keyRows, keyColumns, keysOrValues.data());
    sgemm({.rows = queryRows.count,
           .columns = headDim,
           .depth = keyRows.count,
           .left = scores.data(),
           .leftPitch = keyRows.count,
           .right = keysOrValues.data(),
           .rightPitch = headDim,
           .output = valueSums.data(),
           .outputPitch = headDim,
           .accumulate = true});
  });

  for (int64_t row = 0; row < queryRows.count; ++row) {
    scale(std::span(valueSums).subspan(row * headDim, headDim), 1.0F / weightSums[row]);
    if (call.stats.data)
      floatsAt(call.stats, queryRows.begin + row)[head] =
          largestScores[row] + std::log(weightSums[row]);
  }
  elements.storeBlock(valueSums.data(), call.output, queryRows, queryColumns);
}

void Attention::weighScores(const AttentionCall &call, plan::Range queryRows, plan::Range keyRows) {
  for (int64_t row = 0; row < queryRows.count; ++row) {
    const std::span<float> visible =
        mask(call, queryRows.begin + row, keyRows, scores.data() + (row * keyRows.count));
    if (visible.empty())
      continue;

    const float largest = std::max(largestScores[row], std::ranges::max(visible));
    const float correction = std::exp(largestScores[row] - largest);
    float sum = 0;
    for (float &score : visible) {
      score = std::exp(score - largest);
      sum += score;
    }
    largestScores[row] = largest;
    weightSums[row] = (weightSums[row] * correction) + sum;
    scale(std::span(valueSums).subspan(row * call.headDim, call.headDim), correction);
  }
}

} // namespace tpo::runtime::cpu
