#include "device/cpu/Blas.h"
#include "device/cpu/Context.h"
#include "kernels/attention/Blocks.h"

namespace tpo::kernels {

using namespace cpu;

namespace {

/// Attention over blocks of queries and keys with a running softmax, so that its memory does not
/// grow with the sequence.
class BlockedAttention {
public:
  BlockedAttention(plan::DType dtype, int64_t headDim);

  /// `starts` is as in `Kernels::setSequences`.
  void run(const AttentionCall &call, std::span<const int32_t> starts,
           std::optional<plan::Range> block);

private:
  void attend(const AttentionCall &call, plan::Range sequence, plan::Range queryRows, int64_t head);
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

BlockedAttention::BlockedAttention(plan::DType dtype, int64_t headDim)
    : elements(dtype), queries(queryBlockRows * headDim), keysOrValues(keyBlockRows * headDim),
      scores(queryBlockRows * keyBlockRows), largestScores(queryBlockRows),
      weightSums(queryBlockRows), valueSums(queryBlockRows * headDim) {}

void BlockedAttention::run(const AttentionCall &call, std::span<const int32_t> starts,
                           std::optional<plan::Range> block) {
  forEachSequence(starts, block, [&](plan::Range sequence, plan::Range queryRows) {
    for (int64_t head = 0; head < call.query.columns / call.headDim; ++head)
      forEachBlock(queryRows, queryBlockRows,
                   [&](plan::Range rows) { attend(call, sequence, rows, head); });
  });
}

void BlockedAttention::attend(const AttentionCall &call, plan::Range sequence,
                              plan::Range queryRows, int64_t head) {
  const int64_t headDim = call.headDim;
  const plan::Range queryColumns{head * headDim, headDim};
  const plan::Range keyColumns{head / headsPerKey(call) * headDim, headDim};

  elements.loadBlock(call.query, queryRows, queryColumns, queries.data());
  scale(std::span(queries).first(queryRows.count * headDim), call.scoreScale());
  std::fill_n(largestScores.begin(), queryRows.count, -INFINITY);
  std::fill_n(weightSums.begin(), queryRows.count, 0.0F);
  std::fill_n(valueSums.begin(), queryRows.count * headDim, 0.0F);

  forEachBlock(keysSeenBy(call, queryRows, sequence), keyBlockRows, [&](plan::Range keyRows) {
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

void BlockedAttention::weighScores(const AttentionCall &call, plan::Range queryRows,
                                   plan::Range keyRows) {
  for (int64_t row = 0; row < queryRows.count; ++row) {
    const std::span<float> visible =
        mask(call, queryRows.begin + row, keyRows, scores.data() + (row * keyRows.count));
    if (visible.empty())
      continue;
    if (const auto cap = static_cast<float>(call.softCap); cap != 0)
      for (float &score : visible)
        score = cap * std::tanh(score / cap);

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

} // namespace

Launcher Attention::prepare(Context &context, const Arguments &shapes) const {
  return [this, &context, blocks = BlockedAttention(context.dtype, shapes[headDim])](
             const Arguments &args) mutable {
    blocks.run(callOf(args), context.sequences.starts, blockOf(args));
  };
}

} // namespace tpo::kernels
