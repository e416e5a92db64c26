#include "runtime/cpu/Stored.h"
#include <numbers>

namespace tpo::runtime::cpu {
namespace {

using namespace kernels;

TEST(CpuEmbed, GivesItsOwnRowsZerosForOtherRanksAndNaNForNobody) {
  const std::array ids{3, 2, 1, 4, 5, -1};
  Stored table(1, {20, 30}, BF16);
  Stored output = Stored::unwritten(6, 1, BF16);
  const std::vector<RowRun> runs{{.outputRow = 4, .rows = 2}, {.token = 2, .rows = 4}};
  run(KernelCall(embed, runs, {table, output})
          .set(embed.ids, idsOf(ids))
          .setShare(embed.table, {{2, 2}, 5}),
      BF16);
  EXPECT_THAT(output.values(), isNear({0, 0, NAN, NAN, 30, 20}));
}

TEST(CpuEmbed, TakesPositionsWithoutIds) {
  Stored table(1, {10, 11, 12, 13});
  Stored output = Stored::unwritten(3, 1);
  run(KernelCall(embed, 3, {table, output}).setShare(embed.table, {{0, 4}, 4}), F32,
      {std::array{0, 2, 3}, std::array{0, 3}});
  EXPECT_THAT(output.values(), isNear({10, 11, 13}));
}

TEST(CpuEmbed, AddsTheGradientsOfRepeatedIds) {
  const std::array ids{0, 3, 9, 3, 1};
  Stored outputGrad(2, {1, 2, NAN, NAN, 10, 20, NAN, NAN});
  Stored tableGrad(2, {100, 100, 100, 100});
  run(KernelCall(embedGrad, {RowRun{.token = 1, .rows = 4}}, {outputGrad})
          .set(embedGrad.ids, idsOf(ids))
          .setShare(embedGrad.table, {{2, 2}, 5})
          .setGradient(embedGrad.table, tableGrad.floats()));
  EXPECT_THAT(tableGrad.values(), isNear({100, 100, 111, 122}));
}

/// Two ranks hold 2 and 1 of three logits, whose softmax is 1/8, 2/8 and 5/8 in every row.
class CpuLoss : public testing::Test {
protected:
  void differentiate(const std::vector<int32_t> &labels, float scale) {
    // exp of this offset overflows.
    constexpr float offset = 100;
    const int64_t rows = std::ssize(labels);
    std::vector<float> values;
    for (int64_t row = 0; row < rows; ++row)
      values.insert(values.end(),
                    {offset, offset + std::numbers::ln2_v<float>, offset + std::log(5.0F)});
    Stored logits(3, values);
    const std::array<plan::Range, 2> shares{{{0, 2}, {2, 1}}};

    Stored stats = Stored::unwritten(rows, 4);
    for (const plan::Range share : shares)
      run(KernelCall(
              logitStats, rows,
              {logits.part(share.begin, share.count), idsOf(labels), stats.part(share.begin, 2)})
              .setShare(logitStats.logits, {share, 3}));
    Stored losses = addUp(std::array{stats.part(0, 2), stats.part(2, 2)}, labels);
    for (const plan::Range share : shares) {
      const Matrix inPlace = logits.part(share.begin, share.count);
      run(KernelCall(lossGrad, rows, {inPlace, idsOf(labels), losses, {&scale, 2, 2}, inPlace})
              .setShare(lossGrad.logits, {share, 3}));
    }
    gradient = logits.values();
  }

  /// Sets `totals`, and returns each token's result.
  Stored addUp(std::span<const Matrix> stats, const std::vector<int32_t> &labels) {
    const int64_t rows = std::ssize(labels);
    Stored losses = Stored::unwritten(rows, 2);
    run(KernelCall(loss, rows, {stats[0], idsOf(labels), losses})
            .setPartials(stats)
            .set(loss.vocabularySize, 3));
    run({lossSum, rows, {losses, idsOf(labels), {totals.data(), 2, 2}}});
    return losses;
  }

  std::vector<float> totals{NAN, NAN};
  std::vector<float> gradient;
};

TEST_F(CpuLoss, MergesRanksAndSkipsIgnoredLabels) {
  differentiate({0, plan::ignoredLabel, 2}, 8);
  EXPECT_THAT(totals, isNear({std::log(8.0F) + std::log(8.0F / 5), 2}, 1e-4F));
  EXPECT_THAT(gradient, isNear({-7, 2, 5, 0, 0, 0, 1, 2, -3}, 1e-4F));
}

TEST_F(CpuLoss, IsZeroWithoutLabelsWhateverTheScale) {
  differentiate({plan::ignoredLabel}, INFINITY);
  EXPECT_THAT(totals, isNear({0, 0}));
  EXPECT_THAT(gradient, isNear({0, 0, 0}));
}

TEST_F(CpuLoss, IsNaNForARowOfNaNEvenWithoutItsLabel) {
  Stored stats(2, {NAN, 0});
  addUp(std::array<Matrix, 1>{stats}, {plan::ignoredLabel});
  EXPECT_THAT(totals, isNear({NAN, 0}));
}

TEST_F(CpuLoss, IsNaNForALabelOutsideTheVocabulary) {
  differentiate({3}, 1);
  EXPECT_THAT(totals, isNear({NAN, 1}));
  EXPECT_THAT(gradient, isNear({NAN, NAN, NAN}));
}

} // namespace
} // namespace tpo::runtime::cpu
