#include "device/cpu/RowKernels.h"

#include "runtime/cpu/Stored.h"

namespace tpo::runtime::cpu {
namespace {

using enum plan::DType;

constexpr int64_t maxColumns = 8;

TEST(CpuCombine, AddsInPlaceThenNormalises) {
  Stored first(2, {1, 2});
  Stored second(2, {1, -1});
  Stored bias(1, {-2, 2});
  Stored residual(2, {1, 4});
  Stored weight(1, {2, 3});
  Stored normed = Stored::unwritten(1, 2);
  const std::array addends{first.all(), second.all()};
  RowKernels(F32, maxColumns)
      .combine({1, addends, bias.data(), residual.all(), residual.all(), weight.data(),
                /*epsilon=*/75, normed.all()});
  EXPECT_THAT(residual.values(), isNear({1, 7}));
  // sqrt((1 + 49) / 2 + 75) is 10.
  EXPECT_THAT(normed.values(), isNear({0.2F, 2.1F}));
}

TEST(CpuCombine, AddsInOrderInF32) {
  // In bf16, 256 + 1 is 256. In f32, 2^24 + 1 is 2^24.
  Stored first(2, {256, 0x1p24F}, BF16);
  Stored second(2, {1, 1}, BF16);
  Stored third(2, {-256, -0x1p24F}, BF16);
  Stored sum = Stored::unwritten(1, 2, BF16);
  const std::array addends{first.all(), second.all(), third.all()};
  RowKernels(BF16, maxColumns).combine({.rows = 1, .addends = addends, .sum = sum.all()});
  EXPECT_THAT(sum.values(), isNear({1, 0}));
}

TEST(CpuCombine, NormalisesTheRoundedSum) {
  // 257 and 259 round to 256 and 260. Unrounded, they would give 254 and 256.
  Stored first(2, {256, 256}, BF16);
  Stored second(2, {1, 3}, BF16);
  Stored weight(1, {255, 255}, BF16);
  Stored normed = Stored::unwritten(1, 2, BF16);
  const std::array addends{first.all(), second.all()};
  RowKernels(BF16, maxColumns)
      .combine(
          {.rows = 1, .addends = addends, .normWeight = weight.data(), .normed = normed.all()});
  EXPECT_THAT(normed.values(), isNear({253, 256}));
}

TEST(CpuCombine, CentersALayerNormAndAddsItsBias) {
  Stored values(2, {1001, 1007});
  Stored weight(1, {5, 10});
  Stored bias(1, {100, 200});
  RowKernels(F32, maxColumns)
      .combine({.rows = 1,
                .addends = std::array{values.all()},
                .normWeight = weight.data(),
                .epsilon = 16,
                .normed = values.all(),
                .isCentered = true,
                .normBias = bias.data()});
  // sqrt(9 + 16) is 5.
  EXPECT_THAT(values.values(), isNear({97, 206}));
}

TEST(CpuActivate, MatchesKnownValuesAndKeepsNaN) {
  using enum plan::Activation;
  const std::pair<plan::Activation, std::vector<float>> cases[] = {
      {Silu, {-0.2689414F, 1.7615942F, NAN}},
      {Gelu, {-0.1586553F, 1.9544997F, NAN}},
      {GeluTanh, {-0.1588080F, 1.9545977F, NAN}},
      {Relu, {0, 2, NAN}}};
  for (const auto &[function, expected] : cases) {
    Stored values(3, {-1, 2, NAN});
    RowKernels(F32, maxColumns).activate({1, function, values.all(), {}, values.all()});
    EXPECT_THAT(values.values(), isNear(expected));
  }
}

TEST(CpuActivate, GatesOnePartByAnother) {
  Stored both(4, {1, -2, 3, 4, 5, 6, 7, 8});
  Stored output = Stored::unwritten(2, 2);
  RowKernels(F32, maxColumns)
      .activate({2, plan::Activation::Relu, both.part(0, 2), both.part(2, 2), output.all()});
  EXPECT_THAT(output.values(), isNear({3, 0, 35, 48}));
}

TEST(CpuHeads, NormalisesEachHeadAlone) {
  Stored input(4, {1, 7, -2, 2});
  Stored weight(1, {1, 10});
  Stored output = Stored::unwritten(1, 4);
  const std::array runs{RowRun{0, 0, 0, 1}};
  const std::array sections{HeadsCall::Section{input.all(), weight.data(), 0, 0, output.all()}};
  RowKernels(F32, maxColumns).heads({runs, 2, sections}, {}, {std::array{0, 1}});
  EXPECT_THAT(output.values(), isNear({0.2F, 14, -1, 10}));
}

TEST(CpuHeads, RotatesByThePositionInTheSequence) {
  Stored input(4, {1, 0, 0, 1, 1, 0, 0, 1});
  Stored output = Stored::unwritten(3, 4);
  // Tokens 6 and 7 are position 2 of one sequence, and position 0 of the next.
  const std::array runs{RowRun{.inputRow = 0, .outputRow = 1, .token = 6, .rows = 2}};
  const std::array sections{HeadsCall::Section{input.all(), nullptr, 0, 100, output.all()}};
  Rotations rotations;
  rotations.prepare(100, 4, {});
  RowKernels(F32, maxColumns).heads({runs, 4, sections}, rotations, {std::array{0, 4, 7, 9}});
  EXPECT_THAT(output.values(), isNear({NAN, NAN, NAN, NAN, std::cos(2.0F), -std::sin(0.2F),
                                       std::sin(2.0F), std::cos(0.2F), 1, 0, 0, 1}));
}

TEST(CpuHeads, StartsAtTheFirstPositionAndScales) {
  const plan::RotaryScaling scaling{
      .kind = plan::RotaryScaling::Kind::Linear, .factor = 4, .attentionFactor = 3};
  Stored values(2, {1, 0});
  const std::array runs{RowRun{.token = 5, .rows = 1}};
  const std::array sections{HeadsCall::Section{values.all(), nullptr, 0, 9, values.all(), scaling}};
  Rotations rotations;
  rotations.prepare(9, 2, scaling);
  RowKernels(F32, maxColumns)
      .heads({runs, 2, sections}, rotations, {std::array{0, 4, 6}, std::array{50, 7}});
  EXPECT_THAT(values.values(), isNear({3 * std::cos(2.0F), 3 * std::sin(2.0F)}));
}

TEST(CpuCopy, MovesEachRun) {
  Stored input(2, {1, 2, 3, 4, 5, 6}, F16);
  Stored output = Stored::unwritten(4, 1, F16);
  const std::array runs{RowRun{0, 3, 0, 1}, RowRun{1, 0, 1, 2}};
  RowKernels(F16, maxColumns).copy({runs, input.part(1, 1), output.all()});
  EXPECT_THAT(output.values(), isNear({4, 6, NAN, 2}));
}

} // namespace
} // namespace tpo::runtime::cpu
