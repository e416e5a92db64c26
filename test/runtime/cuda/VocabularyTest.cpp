#include "runtime/cuda/Rig.h"

#include <cmath>

namespace tpo::runtime::cuda {
namespace {

/// A third of them are the same, as a frequent token is. The first few are `special`.
std::vector<int32_t> drawIds(Rig &rig, int64_t count, int64_t vocabulary,
                             const std::vector<int32_t> &special) {
  std::vector<int32_t> ids;
  for (const float share : rig.draw(count, 0.5F, 0.5F))
    ids.push_back(static_cast<int32_t>((ids.size() % 3 == 0 ? 0.5 : share) * (vocabulary - 1.0)));
  std::ranges::copy(special, ids.begin());
  return ids;
}

TEST_P(KernelTest, EmbedAndItsGradient) {
  for (const int64_t columns : {8, 101, 520})
    compare([&](Rig &rig) {
      constexpr int64_t rows = 3001;
      const Vocabulary vocabulary{{300, 700}, 1100};
      const int32_t *ids = rig.indices(drawIds(
          rig, rows, vocabulary.size, {299, 300, 999, 1000, -1, 1100, INT32_MIN, INT32_MAX}));
      const std::vector<RowRun> runs = shuffledRuns(rows);
      const int64_t elements = vocabulary.local.count * columns;
      Kernels &kernels = rig.load({plan::Embed{plan::View{}}, plan::EmbedGrad{plan::View{}}}, rows);
      kernels.embed({runs, ids, rig.weight(elements), vocabulary, rig.output(rows, columns, 0)});
      kernels.embedGrad({runs, ids, vocabulary, rig.input(rows, columns), rig.gradient(elements),
                         /*padding=*/999});
    });
}

TEST_P(KernelTest, EmbedByPositionAndItsGradient) {
  compare([](Rig &rig) {
    constexpr int64_t rows = 400;
    constexpr int64_t columns = 72;
    const Vocabulary table{{0, 300}, 300};
    const std::vector<RowRun> runs = shuffledRuns(rows);
    Kernels &kernels = rig.load({plan::Embed{}, plan::EmbedGrad{}}, rows);
    rig.setLengths({1, 300, 99}, {299, 0, 17});
    kernels.embed({runs, nullptr, rig.weight(300 * columns), table, rig.output(rows, columns, 0)});
    kernels.embedGrad(
        {runs, nullptr, table, rig.input(rows, columns), rig.gradient(300 * columns)});
  });
}

TEST_F(GpuTest, PaddingPastThePositionTableTakesItsLastRow) {
  Rig rig(true, {});
  const RowRun run{.rows = 4};
  Kernels &kernels = rig.load({plan::Embed{}}, 4);
  rig.setLengths({4});
  kernels.embed({{&run, 1}, nullptr, rig.input(1, {5, 7}).data, {{0, 2}, 2}, rig.output(4, 1)});
  EXPECT_EQ(rig.download().back().values, (std::vector<float>{5, 7, 7, 7}));
}

/// Every rank's part of the loss, one after the other.
void runLoss(Rig &rig, int64_t size, int ranks, const std::vector<int32_t> &labelValues,
             float scale) {
  const int64_t rows = std::ssize(labelValues);
  const int32_t *labels = rig.indices(labelValues);
  // Logits and losses are in token order, and the statistics and the gradient are not.
  std::vector<RowRun> fromTokens = shuffledRuns(rows);
  std::vector<RowRun> toTokens;
  for (RowRun &run : fromTokens) {
    run.inputRow = run.token;
    toTokens.push_back({run.outputRow, run.token, run.token, run.rows});
  }
  Kernels &kernels =
      rig.load({plan::LogitStats{}, plan::Loss{}, plan::LossSum{}, plan::LossGrad{}}, rows);

  std::vector<Matrix> logits;
  std::vector<Matrix> stats;
  for (int rank = 0; rank < ranks; ++rank) {
    const plan::Range local = plan::evenShare(size, ranks, rank);
    // Their exponentials overflow f32, and one is masked.
    std::vector<float> values = rig.draw(rows * local.count, 6, 90);
    values[1] = -INFINITY;
    logits.push_back(rig.input(local.count, values));
    stats.push_back(rig.floatOutput(rows, 2));
    kernels.logitStats({fromTokens, logits.back(), labels, {local, size}, stats.back()});
  }
  const Matrix losses = rig.floatOutput(rows, 2);
  kernels.loss({toTokens, stats, labels, size, losses});
  kernels.lossSum({rows, losses, labels, static_cast<float *>(rig.floatOutput(1, 2).data)});
  for (int rank = 0; rank < ranks; ++rank)
    kernels.lossGrad({fromTokens,
                      logits[rank],
                      labels,
                      losses,
                      rig.floats({scale}),
                      {plan::evenShare(size, ranks, rank), size},
                      rig.output(rows, logits[rank].columns)});
}

TEST_P(KernelTest, LossAndItsGradient) {
  struct Case {
    int32_t size;
    int ranks;
    int64_t rows;
  };
  for (const Case &each : {Case{50257, 2, 13}, {50257, 3, 13}, {18992, 1, 13}, {88, 11, 2500}})
    compare([&](Rig &rig) {
      runLoss(rig, each.size, each.ranks,
              drawIds(rig, each.rows, each.size, {0, plan::ignoredLabel, each.size - 1}), 64);
    });
}

TEST_P(KernelTest, ALabelOutsideTheVocabularyGivesNaN) {
  compare([](Rig &rig) { runLoss(rig, 64, 2, {3, 64, -1, INT32_MAX, INT32_MIN}, 1); });
}

TEST_P(KernelTest, ABatchWithNoLabelHasNoGradient) {
  compare(
      [](Rig &rig) { runLoss(rig, 64, 2, std::vector<int32_t>(5, plan::ignoredLabel), INFINITY); });
}

} // namespace
} // namespace tpo::runtime::cuda
