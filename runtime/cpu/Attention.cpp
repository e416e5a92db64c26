#include "cpu/Attention.h"

#include "cpu/Blas.h"
#include "cpu/Blocks.h"

#include <cmath>

namespace tpo::runtime::cpu {
namespace {

constexpr int64_t queryBlockRows = 64;
constexpr int64_t keyBlockRows = 256;

int64_t firstVisibleKey(const AttentionCall &call, int64_t query, int64_t earliest) {
  return call.window == 0 ? earliest : std::max(earliest, query - call.window + 1);
}

void scale(std::span<float> values, float factor) {
  for (float &value : values)
    value *= factor;
}

} // namespace

Attention::Attention(plan::DType dtype, int64_t maxHeadDim)
    : elements(dtype), queries(queryBlockRows * maxHeadDim),
      keysOrValues(keyBlockRows * maxHeadDim), scores(queryBlockRows * keyBlockRows),
      largestScores(queryBlockRows), weightSums(queryBlockRows),
      valueSums(queryBlockRows * maxHeadDim) {}

void Attention::run(const AttentionCall &call, std::span<const int32_t> starts) {
  for (size_t index = 0; index + 1 < starts.size(); ++index) {
    const plan::Range sequence{starts[index], starts[index + 1] - starts[index]};
    for (int64_t head = 0; head < call.query.columns / call.headDim; ++head)
      forEachBlock(sequence, queryBlockRows,
                   [&](plan::Range rows) { attend(call, sequence.begin, rows, head); });
  }
}

void Attention::attend(const AttentionCall &call, int64_t sequenceStart, plan::Range queryRows,
                       int64_t head) {
  const int64_t headDim = call.headDim;
  const plan::Range queryColumns{head * headDim, headDim};
  const plan::Range keyColumns{head / (call.query.columns / call.key.columns) * headDim, headDim};

  elements.loadBlock(call.query, queryRows, queryColumns, queries.data());
  scale(std::span(queries).first(queryRows.count * headDim),
        1.0F / std::sqrt(static_cast<float>(headDim)));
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

  for (int64_t row = 0; row < queryRows.count; ++row)
    scale(std::span(valueSums).subspan(row * headDim, headDim), 1.0F / weightSums[row]);
  elements.storeBlock(valueSums.data(), call.output, queryRows, queryColumns);
}

void Attention::weighScores(const AttentionCall &call, plan::Range queryRows, plan::Range keyRows) {
  for (int64_t row = 0; row < queryRows.count; ++row) {
    const int64_t query = queryRows.begin + row;
    const std::span<float> all = std::span(scores).subspan(row * keyRows.count, keyRows.count);
    const auto indexOf = [&](int64_t key) {
      return std::clamp<int64_t>(key - keyRows.begin, 0, keyRows.count);
    };
    const int64_t begin = indexOf(firstVisibleKey(call, query, keyRows.begin));
    const int64_t end = indexOf(query + 1);
    std::ranges::fill(all.first(begin), 0.0F);
    std::ranges::fill(all.subspan(end), 0.0F);
    if (begin == end)
      continue;

    const std::span<float> visible = all.subspan(begin, end - begin);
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
