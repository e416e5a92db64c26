#include "runtime/cuda/Rig.h"

#include <cmath>

namespace tpo::runtime::cuda {
namespace {

using namespace kernels;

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
      const Share vocabulary{{300, 700}, 1100};
      const Matrix ids = rig.indices(drawIds(
          rig, rows, vocabulary.size, {299, 300, 999, 1000, -1, 1100, INT32_MIN, INT32_MAX}));
      const std::vector<RowRun> runs = shuffledRuns(rows);
      const int64_t held = vocabulary.local.count;
      rig.load(rows);
      rig.run({KernelCall(embed, runs, {rig.weight(held, columns), rig.output(rows, columns, 0)})
                   .set(embed.ids, ids)
                   .setShare(embed.table, vocabulary),
               KernelCall(embedGrad, runs, {rig.input(rows, columns)})
                   .set(embedGrad.ids, ids)
                   .set(embedGrad.padding, 999)
                   .setShare(embedGrad.table, vocabulary)
                   .setGradient(embedGrad.table, rig.gradient(held * columns))});
    });
}

TEST_P(KernelTest, EmbedByPositionAndItsGradient) {
  compare([](Rig &rig) {
    constexpr int64_t rows = 400;
    constexpr int64_t columns = 72;
    const Share table{{0, 300}, 300};
    const std::vector<RowRun> runs = shuffledRuns(rows);
    rig.load(rows);
    rig.setLengths({1, 300, 99}, {299, 0, 17});
    rig.run({KernelCall(embed, runs, {rig.weight(300, columns), rig.output(rows, columns, 0)})
                 .setShare(embed.table, table),
             KernelCall(embedGrad, runs, {rig.input(rows, columns)})
                 .setShare(embedGrad.table, table)
                 .setGradient(embedGrad.table, rig.gradient(300 * columns))});
  });
}

TEST_F(GpuTest, PaddingPastThePositionTableTakesItsLastRow) {
  Rig rig(true, {});
  rig.load(4);
  rig.setLengths({4});
  rig.run({KernelCall(embed, 4, {rig.input(1, {5, 7}), rig.output(4, 1)})
               .setShare(embed.table, {{0, 2}, 2})});
  EXPECT_EQ(rig.download().back().values, (std::vector<float>{5, 7, 7, 7}));
}

/// Every rank's part of the loss, one after the other.
void runLoss(Rig &rig, int64_t size, int ranks, const std::vector<int32_t> &labelValues,
             float scale) {
  const int64_t rows = std::ssize(labelValues);
  const Matrix labels = rig.indices(labelValues);
  // Logits and losses are in token order, and the statistics and the gradient are not.
  std::vector<RowRun> fromTokens = shuffledRuns(rows);
  std::vector<RowRun> toTokens;
  for (RowRun &run : fromTokens) {
    run.inputRow = run.token;
    toTokens.push_back({run.outputRow, run.token, run.token, run.rows});
  }

  std::vector<KernelCall> calls;
  std::vector<Matrix> logits;
  std::vector<Matrix> stats;
  for (int rank = 0; rank < ranks; ++rank) {
    const plan::Range local = plan::evenShare(size, ranks, rank);
    // Their exponentials overflow f32, and one is masked.
    std::vector<float> values = rig.draw(rows * local.count, 6, 90);
    values[1] = -INFINITY;
    logits.push_back(rig.input(local.count, values));
    stats.push_back(rig.floatOutput(rows, 2));
    calls.push_back(KernelCall(logitStats, fromTokens, {logits.back(), labels, stats.back()})
                        .setShare(logitStats.logits, {local, size}));
  }
  const Matrix losses = rig.floatOutput(rows, 2);
  calls.push_back(KernelCall(loss, toTokens, {stats[0], labels, losses})
                      .setPartials(stats)
                      .set(loss.vocabularySize, size));
  calls.push_back({lossSum, rows, {losses, labels, rig.floatOutput(1, 2)}});
  for (int rank = 0; rank < ranks; ++rank)
    calls.push_back(KernelCall(lossGrad, fromTokens,
                               {logits[rank], labels, losses, rig.floats({scale}),
                                rig.output(rows, logits[rank].columns)})
                        .setShare(lossGrad.logits, {plan::evenShare(size, ranks, rank), size}));
  rig.load(rows);
  rig.run(calls);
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
