#include "device/cpu/Blas.h"
#include "device/cpu/Context.h"
#include "kernels/attention/Blocks.h"

#include <numeric>

namespace tpo::kernels {

using namespace cpu;

namespace {

/// What the queries of later blocks have added to the gradients of keys and values.
struct Carry {
  CarriedRows rows;
  /// Dense, from the batch's first token on.
  std::vector<float> keyGrads;
  std::vector<float> valueGrads;
};

/// Attention's gradient, block by block. It goes over the scores twice, by queries and by keys, so
/// that every sum is complete in f32 before it is stored, in memory that no sequence can outgrow.
class BlockedAttentionGrad {
public:
  BlockedAttentionGrad(plan::DType dtype, int64_t headDim, Carry &carry);

  /// `starts` is as in `Kernels::setSequences`.
  void run(const AttentionGradCall &call, std::span<const int32_t> starts,
           std::optional<plan::Range> block);

private:
  void sumForQueries(const AttentionGradCall &call, plan::Range sequence, plan::Range queryRows,
                     int64_t head);
  /// The keys lie all among the queries or all before them, and then their sums are carried.
  void sumForKeys(const AttentionGradCall &call, plan::Range allQueries, plan::Range keyRows,
                  int64_t keyHead);
  void loadQueries(const AttentionGradCall &call, plan::Range rows, int64_t head);
  void loadKeys(const AttentionCall &call, plan::Range rows, int64_t keyHead);
  /// Fills `weights` and `scoreGrads` for what is loaded.
  void differentiateScores(const AttentionCall &call, plan::Range queryRows, plan::Range keyRows,
                           int64_t head);

  Carry *carry;
  /// The rows of `carry` that this launch starts from.
  plan::Range carried;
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

plan::Range columnsOf(const AttentionCall &call, int64_t head) {
  return {head * call.headDim, call.headDim};
}

/// products = left * right^T, for dense rows of one head each.
void dotRows(const float *left, int64_t leftRows, const float *right, int64_t rightRows,
             int64_t headDim, float *products) {
  sgemm({.rows = leftRows,
         .columns = rightRows,
         .depth = headDim,
         .left = left,
         .leftPitch = headDim,
         .right = right,
         .rightPitch = headDim,
         .transposeRight = true,
         .output = products,
         .outputPitch = rightRows});
}

/// Adds to each query's row of `sums` the keys' rows of `heads`, weighted by `factors`, which is
/// queries x keys. With `isByKey`, queries and keys change places.
void addWeighted(const float *factors, int64_t queryRows, int64_t keyRows, bool isByKey,
                 const float *heads, int64_t headDim, float *sums) {
  sgemm({.rows = isByKey ? keyRows : queryRows,
         .columns = headDim,
         .depth = isByKey ? queryRows : keyRows,
         .left = factors,
         .leftPitch = keyRows,
         .transposeLeft = isByKey,
         .right = heads,
         .rightPitch = headDim,
         .output = sums,
         .outputPitch = headDim,
         .accumulate = true});
}

BlockedAttentionGrad::BlockedAttentionGrad(plan::DType dtype, int64_t headDim, Carry &carry)
    : carry(&carry), elements(dtype), queries(queryBlockRows * headDim), outputs(queries.size()),
      outputGrads(queries.size()), keys(keyBlockRows * headDim), values(keys.size()),
      weights(queryBlockRows * keyBlockRows), scoreGrads(weights.size()),
      queryGrads(queries.size()), keyGrads(keys.size()), valueGrads(keys.size()) {}

void BlockedAttentionGrad::run(const AttentionGradCall &call, std::span<const int32_t> starts,
                               std::optional<plan::Range> block) {
  const AttentionCall &forward = call.forward;
  if (block)
    carried =
        carry->rows.advance(*block, keysOfBlock(starts, *block, forward.window), starts.back());
  forEachSequence(starts, block, [&](plan::Range sequence, plan::Range own) {
    for (int64_t head = 0; head < forward.query.columns / forward.headDim; ++head)
      forEachBlock(own, queryBlockRows,
                   [&](plan::Range rows) { sumForQueries(call, sequence, rows, head); });
    const int64_t firstKey = keysSeenBy(forward, own, sequence).begin;
    for (int64_t head = 0; head < forward.key.columns / forward.headDim; ++head)
      for (const plan::Range keyRows : {plan::Range{firstKey, own.begin - firstKey}, own})
        forEachBlock(keyRows, keyBlockRows,
                     [&](plan::Range rows) { sumForKeys(call, own, rows, head); });
  });
}

void BlockedAttentionGrad::sumForQueries(const AttentionGradCall &call, plan::Range sequence,
                                         plan::Range queryRows, int64_t head) {
  const AttentionCall &forward = call.forward;
  loadQueries(call, queryRows, head);
  std::fill_n(queryGrads.begin(), queryRows.count * forward.headDim, 0.0F);
  forEachBlock(keysSeenBy(forward, queryRows, sequence), keyBlockRows, [&](plan::Range keyRows) {
    loadKeys(forward, keyRows, head / headsPerKey(forward));
    differentiateScores(forward, queryRows, keyRows, head);
    addWeighted(scoreGrads.data(), queryRows.count, keyRows.count, /*isByKey=*/false, keys.data(),
                forward.headDim, queryGrads.data());
  });
  elements.storeBlock(queryGrads.data(), call.queryGrad, queryRows, columnsOf(forward, head));
}

void BlockedAttentionGrad::sumForKeys(const AttentionGradCall &call, plan::Range allQueries,
                                      plan::Range keyRows, int64_t keyHead) {
  const AttentionCall &forward = call.forward;
  loadKeys(forward, keyRows, keyHead);
  std::fill_n(keyGrads.begin(), keyRows.count * forward.headDim, 0.0F);
  std::fill_n(valueGrads.begin(), keyRows.count * forward.headDim, 0.0F);
  const auto forEachCarried = [&](plan::Range rows, const auto &visit) {
    for (int64_t row = rows.begin; row < rows.end(); ++row) {
      const int64_t kept = (row * forward.key.columns) + (keyHead * forward.headDim);
      const int64_t summed = (row - keyRows.begin) * forward.headDim;
      visit(&carry->keyGrads[kept], &keyGrads[summed]);
      visit(&carry->valueGrads[kept], &valueGrads[summed]);
    }
  };
  forEachCarried(intersect(keyRows, carried),
                 [&](const float *kept, float *sums) { std::copy_n(kept, forward.headDim, sums); });
  const plan::Range seeing = queriesSeeing(forward, keyRows, allQueries);
  const int64_t heads = headsPerKey(forward);
  for (int64_t head = keyHead * heads; head < (keyHead + 1) * heads; ++head)
    forEachBlock(seeing, queryBlockRows, [&](plan::Range queryRows) {
      loadQueries(call, queryRows, head);
      differentiateScores(forward, queryRows, keyRows, head);
      addWeighted(scoreGrads.data(), queryRows.count, keyRows.count, /*isByKey=*/true,
                  queries.data(), forward.headDim, keyGrads.data());
      addWeighted(weights.data(), queryRows.count, keyRows.count, /*isByKey=*/true,
                  outputGrads.data(), forward.headDim, valueGrads.data());
    });
  if (keyRows.begin < allQueries.begin)
    return forEachCarried(
        keyRows, [&](float *kept, const float *sums) { std::copy_n(sums, forward.headDim, kept); });
  elements.storeBlock(keyGrads.data(), call.keyGrad, keyRows, columnsOf(forward, keyHead));
  elements.storeBlock(valueGrads.data(), call.valueGrad, keyRows, columnsOf(forward, keyHead));
}

void BlockedAttentionGrad::loadQueries(const AttentionGradCall &call, plan::Range rows,
                                       int64_t head) {
  const plan::Range columns = columnsOf(call.forward, head);
  elements.loadBlock(call.forward.query, rows, columns, queries.data());
  elements.loadBlock(call.forward.output, rows, columns, outputs.data());
  elements.loadBlock(call.outputGrad, rows, columns, outputGrads.data());
}

void BlockedAttentionGrad::loadKeys(const AttentionCall &call, plan::Range rows, int64_t keyHead) {
  elements.loadBlock(call.key, rows, columnsOf(call, keyHead), keys.data());
  elements.loadBlock(call.value, rows, columnsOf(call, keyHead), values.data());
}

void BlockedAttentionGrad::differentiateScores(const AttentionCall &call, plan::Range queryRows,
                                               plan::Range keyRows, int64_t head) {
  const int64_t headDim = call.headDim;
  dotRows(queries.data(), queryRows.count, keys.data(), keyRows.count, headDim, weights.data());
  dotRows(outputGrads.data(), queryRows.count, values.data(), keyRows.count, headDim,
          scoreGrads.data());
  const float factor = call.scoreScale();
  const auto cap = static_cast<float>(call.softCap);
  for (int64_t row = 0; row < queryRows.count; ++row) {
    const int64_t query = queryRows.begin + row;
    const float logSum = floatsAt(call.stats, query)[head];
    // This equals the mean of the weights' gradients under the softmax, without a pass over keys.
    const float *output = outputs.data() + (row * headDim);
    const float mean =
        std::inner_product(output, output + headDim, outputGrads.data() + (row * headDim), 0.0F);
    const std::span<float> weight = mask(call, query, keyRows, &weights[row * keyRows.count]);
    const std::span<float> grad = mask(call, query, keyRows, &scoreGrads[row * keyRows.count]);
    for (size_t key = 0; key < weight.size(); ++key) {
      float score = weight[key] * factor;
      float slope = factor;
      if (cap != 0) {
        const float bounded = std::tanh(score / cap);
        score = cap * bounded;
        slope *= 1 - (bounded * bounded);
      }
      weight[key] = std::exp(score - logSum);
      grad[key] = weight[key] * (grad[key] - mean) * slope;
    }
  }
}

} // namespace

Launcher AttentionGrad::prepare(Context &context, const Arguments &shapes) const {
  auto &carry = context.shared.get<Carry>();
  if (traits.takesLastBlockFirst)
    for (std::vector<float> *sums : {&carry.keyGrads, &carry.valueGrads})
      sums->resize(std::max<size_t>(sums->size(), context.maxTokens * shapes[key].columns));
  return [this, &context, blocks = BlockedAttentionGrad(context.dtype, shapes[headDim], carry)](
             const Arguments &args) mutable {
    blocks.run(gradCallOf(args), context.sequences.starts, blockOf(args));
  };
}

} // namespace tpo::kernels
