#include "device/cpu/VocabularyKernels.h"

#include "runtime/cpu/Stored.h"
#include <numbers>

namespace tpo::runtime::cpu {
namespace {

using enum plan::DType;

TEST(CpuEmbed, GivesItsOwnRowsZerosForOtherRanksAndNaNForNobody) {
  const std::array ids{3, 2, 1, 4, 5, -1};
  Stored table(1, {20, 30}, BF16);
  Stored output = Stored::unwritten(6, 1, BF16);
  const std::array runs{RowRun{.outputRow = 4, .rows = 2}, RowRun{.token = 2, .rows = 4}};
  VocabularyKernels(BF16, 1).embed({runs, ids.data(), table.data(), {{2, 2}, 5}, output.all()}, {});
  EXPECT_THAT(output.values(), isNear({0, 0, NAN, NAN, 30, 20}));
}

TEST(CpuEmbed, TakesPositionsWithoutIds) {
  Stored table(1, {10, 11, 12, 13});
  Stored output = Stored::unwritten(3, 1);
  VocabularyKernels(F32, 1).embed(
      {std::array{RowRun{.rows = 3}}, nullptr, table.data(), {{0, 4}, 4}, output.all()},
      {std::array{0, 2, 3}, std::array{0, 3}});
  EXPECT_THAT(output.values(), isNear({10, 11, 13}));
}

TEST(CpuEmbed, AddsTheGradientsOfRepeatedIds) {
  const std::array ids{0, 3, 9, 3, 1};
  Stored outputGrad(2, {1, 2, NAN, NAN, 10, 20, NAN, NAN});
  Stored tableGrad(2, {100, 100, 100, 100});
  VocabularyKernels(F32, 2).embedGrad({std::array{RowRun{.token = 1, .rows = 4}},
                                       ids.data(),
                                       {{2, 2}, 5},
                                       outputGrad.all(),
                                       tableGrad.floats()},
                                      {});
  EXPECT_THAT(tableGrad.values(), isNear({100, 100, 111, 122}));
}

/// Two ranks hold 2 and 1 of three logits, whose softmax is 1/8, 2/8 and 5/8 in every row.
class CpuLoss : public testing::Test {
protected:
  void run(const std::vector<int32_t> &labels, float scale) {
    // exp of this offset overflows.
    constexpr float offset = 100;
    const int64_t rows = std::ssize(labels);
    std::vector<float> values;
    for (int64_t row = 0; row < rows; ++row)
      values.insert(values.end(),
                    {offset, offset + std::numbers::ln2_v<float>, offset + std::log(5.0F)});
    Stored logits(3, values);
    const std::array runs{RowRun{.rows = rows}};
    const std::array<plan::Range, 2> shares{{{0, 2}, {2, 1}}};
    VocabularyKernels kernels(F32, 3);

    Stored stats = Stored::unwritten(rows, 4);
    for (const plan::Range share : shares)
      kernels.logitStats({runs,
                          logits.part(share.begin, share.count),
                          labels.data(),
                          {share, 3},
                          stats.part(share.begin, 2)});
    Stored losses = Stored::unwritten(rows, 2);
    VocabularyKernels::loss(
        {runs, std::array{stats.part(0, 2), stats.part(2, 2)}, labels.data(), 3, losses.all()});
    VocabularyKernels::lossSum({rows, losses.all(), labels.data(), totals.data()});
    for (const plan::Range share : shares) {
      const Matrix inPlace = logits.part(share.begin, share.count);
      kernels.lossGrad({runs, inPlace, labels.data(), losses.all(), &scale, {share, 3}, inPlace});
    }
    gradient = logits.values();
  }

  std::vector<float> totals{NAN, NAN};
  std::vector<float> gradient;
};

TEST_F(CpuLoss, MergesRanksAndSkipsIgnoredLabels) {
  run({0, plan::ignoredLabel, 2}, 8);
  EXPECT_THAT(totals, isNear({std::log(8.0F) + std::log(8.0F / 5), 2}, 1e-4F));
  EXPECT_THAT(gradient, isNear({-7, 2, 5, 0, 0, 0, 1, 2, -3}, 1e-4F));
}

TEST_F(CpuLoss, IsZeroWithoutLabelsWhateverTheScale) {
  run({plan::ignoredLabel}, INFINITY);
  EXPECT_THAT(totals, isNear({0, 0}));
  EXPECT_THAT(gradient, isNear({0, 0, 0}));
}

TEST_F(CpuLoss, IsNaNForARowOfNaNEvenWithoutItsLabel) {
  Stored stats(2, {NAN, 0});
  Stored losses = Stored::unwritten(1, 2);
  const int32_t label = plan::ignoredLabel;
  VocabularyKernels::loss(
      {std::array{RowRun{.rows = 1}}, std::array{stats.all()}, &label, 3, losses.all()});
  VocabularyKernels::lossSum({1, losses.all(), &label, totals.data()});
  EXPECT_THAT(totals, isNear({NAN, 0}));
}

TEST_F(CpuLoss, IsNaNForALabelOutsideTheVocabulary) {
  run({3}, 1);
  EXPECT_THAT(totals, isNear({NAN, 1}));
  EXPECT_THAT(gradient, isNear({NAN, NAN, NAN}));
}

} // namespace
} // namespace tpo::runtime::cpu
