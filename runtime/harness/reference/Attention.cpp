#include "device/cpu/Blocks.h"
#include "harness/reference/Operators.h"

namespace tpo::harness {

/// Works through blocks of queries, with scores of heads x queries x keys. Blocks ignore sequence
/// boundaries, and the mask restores them. Thousands of short sequences thus cost no more launches
/// than one long one.
class Operators::Attention {
public:
  Attention(const Operators &operators, const plan::GraphNode &node)
      : operators(operators), backend(operators.backend), headDim(node.headDim),
        heads(node.columns / headDim), queryPitch(node.columns),
        keyPitch(operators.operandOf(node, 1).columns),
        scale(node.scale == 0 ? 1 / std::sqrt(static_cast<float>(headDim))
                              : static_cast<float>(node.scale)),
        softCap(static_cast<float>(node.softCap)),
        reach(std::ranges::max(operators.hostPositions)) {
    if (node.window != 0)
      reach = std::min(reach, node.window - 1);
    laterReach = node.isCausal ? 0 : reach;
    blockRows = std::clamp<int64_t>(scoreBytes / bytesPerQuery(), 1, maxQueryRows);
  }

  [[nodiscard]] Buffer allocateScores() const {
    return backend.allocate(blockRows * bytesPerQuery());
  }

  /// Calls `visit(softmax)` for each block, once its weights are in `softmax.scores`.
  template <typename Visit>
  void forEachBlock(Operands operands, const Visit &visit) {
    const Buffer scores = allocateScores();
    runtime::cpu::forEachBlock({0, operators.tokens}, blockRows, [&](plan::Range rows) {
      const int64_t earlier = std::min<int64_t>(operators.hostPositions[rows.begin], reach);
      queries = rows;
      keys = {rows.begin - earlier, earlier + rows.count + countLater(rows.end())};
      score(floats(operands[0]), floats(operands[1]), floats(scores));
      const SoftmaxTask softmax{floats(scores), queries,    keys,  operators.devicePositions(),
                                reach,          laterReach, scale, softCap};
      backend.forEach(scoreRows(), softmax);
      operators.round(floats(scores), scoreCount());
      visit(softmax);
    });
  }

  [[nodiscard]] int64_t scoreRows() const { return heads * queries.count; }
  [[nodiscard]] int64_t scoreCount() const { return scoreRows() * keys.count; }

  // In these, `byQuery` is a whole tensor shaped like the queries, and `byKey` one like the keys.

  /// scores = byQuery * byKey^T
  void score(const float *byQuery, const float *byKey, float *scores) const {
    for (int64_t head = 0; head < heads; ++head)
      backend.sgemm({.rows = queries.count,
                     .columns = keys.count,
                     .depth = headDim,
                     .left = byQuery + queryAt(head),
                     .leftPitch = queryPitch,
                     .right = byKey + keyAt(head),
                     .rightPitch = keyPitch,
                     .transposeRight = true,
                     .output = scores + scoresAt(head),
                     .outputPitch = keys.count});
  }

  /// byQuery = scores * byKey
  void gather(const float *scores, const float *byKey, float *byQuery) const {
    for (int64_t head = 0; head < heads; ++head)
      backend.sgemm({.rows = queries.count,
                     .columns = headDim,
                     .depth = keys.count,
                     .left = scores + scoresAt(head),
                     .leftPitch = keys.count,
                     .right = byKey + keyAt(head),
                     .rightPitch = keyPitch,
                     .output = byQuery + queryAt(head),
                     .outputPitch = queryPitch});
  }

  /// byKey += scores^T * byQuery
  void scatter(const float *scores, const float *byQuery, float *byKey) const {
    for (int64_t head = 0; head < heads; ++head)
      backend.sgemm({.rows = keys.count,
                     .columns = headDim,
                     .depth = queries.count,
                     .left = scores + scoresAt(head),
                     .leftPitch = keys.count,
                     .transposeLeft = true,
                     .right = byQuery + queryAt(head),
                     .rightPitch = queryPitch,
                     .output = byKey + keyAt(head),
                     .outputPitch = keyPitch,
                     .accumulate = true});
  }

private:
  static constexpr int64_t maxQueryRows = 256;

  /// How many tokens from `end` on the query before them sees.
  [[nodiscard]] int64_t countLater(int64_t end) const {
    const auto later = std::span(operators.hostPositions).subspan(end);
    return std::min<int64_t>(std::ranges::find(later, 0) - later.begin(), laterReach);
  }
  [[nodiscard]] int64_t bytesPerQuery() const {
    return heads * (reach + maxQueryRows + laterReach) * int64_t{sizeof(float)};
  }
  [[nodiscard]] int64_t queryAt(int64_t head) const {
    return (queries.begin * queryPitch) + (head * headDim);
  }
  [[nodiscard]] int64_t keyAt(int64_t head) const {
    return (keys.begin * keyPitch) + (head / (queryPitch / keyPitch) * headDim);
  }
  [[nodiscard]] int64_t scoresAt(int64_t head) const { return head * queries.count * keys.count; }

  const Operators &operators;
  Backend &backend;
  int64_t headDim;
  int64_t heads;
  int64_t queryPitch;
  int64_t keyPitch;
  float scale;
  float softCap;
  /// How many earlier tokens a query may see, and how many later ones.
  int64_t reach;
  int64_t laterReach = 0;
  int64_t blockRows = 0;
  /// Of the current block.
  plan::Range queries;
  plan::Range keys;
};

void Operators::attend(const plan::GraphNode &node, Operands operands, float *output) const {
  Attention attention(*this, node);
  attention.forEachBlock(operands, [&](const SoftmaxTask &softmax) {
    attention.gather(softmax.scores, floats(operands[2]), output);
  });
}

void Operators::differentiateAttention(const plan::GraphNode &node, Operands operands,
                                       const float *output, const float *outputGrad,
                                       std::span<float *const> grads) const {
  Attention attention(*this, node);
  const Buffer scoreGrads = attention.allocateScores();
  const Buffer products = node.softCap == 0 ? Buffer() : attention.allocateScores();
  attention.forEachBlock(operands, [&](const SoftmaxTask &softmax) {
    attention.scatter(softmax.scores, outputGrad, grads[2]);
    attention.score(outputGrad, floats(operands[2]), floats(scoreGrads));
    if (products)
      attention.score(floats(operands[0]), floats(operands[1]), floats(products));
    backend.forEach(attention.scoreRows(),
                    SoftmaxGradTask{softmax, floats(scoreGrads), rounding ? output : nullptr,
                                    outputGrad, node.headDim, node.columns, floats(products)});
    round(floats(scoreGrads), attention.scoreCount());
    attention.gather(floats(scoreGrads), floats(operands[1]), grads[0]);
    attention.scatter(floats(scoreGrads), floats(operands[0]), grads[1]);
  });
}

} // namespace tpo::harness
