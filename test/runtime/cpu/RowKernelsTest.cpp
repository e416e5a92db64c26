#include "runtime/cpu/Stored.h"

namespace tpo::runtime::cpu {
namespace {

using namespace kernels;

TEST(CpuReduceAddNorm, AddsInPlaceThenNormalises) {
  Stored first(2, {1, 2});
  Stored second(2, {1, -1});
  Stored bias(1, {-2, 2});
  Stored residual(2, {1, 4});
  Stored weight(1, {2, 3});
  Stored normed = Stored::unwritten(1, 2);
  run(KernelCall(reduceAddNorm, 1, {first})
          .setPartials(std::array<Matrix, 2>{first, second})
          .set(reduceAddNorm.bias, bias)
          .set(reduceAddNorm.residual, residual)
          .set(reduceAddNorm.sum, residual)
          .set(reduceAddNorm.norm, weight)
          .set(reduceAddNorm.epsilon, 75)
          .set(reduceAddNorm.normed, normed));
  EXPECT_THAT(residual.values(), isNear({1, 7}));
  // sqrt((1 + 49) / 2 + 75) is 10.
  EXPECT_THAT(normed.values(), isNear({0.2F, 2.1F}));
}

TEST(CpuReduceAddNorm, AddsInOrderInF32) {
  // In bf16, 256 + 1 is 256. In f32, 2^24 + 1 is 2^24.
  Stored first(2, {256, 0x1p24F}, BF16);
  Stored second(2, {1, 1}, BF16);
  Stored third(2, {-256, -0x1p24F}, BF16);
  Stored sum = Stored::unwritten(1, 2, BF16);
  run(KernelCall(reduceAddNorm, 1, {first})
          .setPartials(std::array<Matrix, 3>{first, second, third})
          .set(reduceAddNorm.sum, sum),
      BF16);
  EXPECT_THAT(sum.values(), isNear({1, 0}));
}

TEST(CpuReduceAddNorm, NormalisesTheRoundedSum) {
  // 257 and 259 round to 256 and 260. Unrounded, they would give 254 and 256.
  Stored first(2, {256, 256}, BF16);
  Stored second(2, {1, 3}, BF16);
  Stored weight(1, {255, 255}, BF16);
  Stored normed = Stored::unwritten(1, 2, BF16);
  run(KernelCall(reduceAddNorm, 1, {first})
          .setPartials(std::array<Matrix, 2>{first, second})
          .set(reduceAddNorm.norm, weight)
          .set(reduceAddNorm.normed, normed),
      BF16);
  EXPECT_THAT(normed.values(), isNear({253, 256}));
}

TEST(CpuReduceAddNorm, CentersALayerNormAndAddsItsBias) {
  Stored values(2, {1001, 1007});
  Stored weight(1, {5, 10});
  Stored bias(1, {100, 200});
  run(KernelCall(reduceAddNorm, 1, {values})
          .set(reduceAddNorm.norm, weight)
          .set(reduceAddNorm.normBias, bias)
          .set(reduceAddNorm.epsilon, 16)
          .set(reduceAddNorm.isCentered, true)
          .set(reduceAddNorm.normed, values));
  // sqrt(9 + 16) is 5.
  EXPECT_THAT(values.values(), isNear({97, 206}));
}

const HeadFunction &firstHead = qkNormRope.sections[0].function;

KernelCall oneSection(RowRun rows, int64_t headDim, Matrix input, Matrix output) {
  return KernelCall(qkNormRope, std::vector{rows}, {input})
      .set(qkNormRope.sections[0].output, output)
      .set(qkNormRope.headDim, headDim);
}

TEST(CpuQkNormRope, NormalisesEachHeadAlone) {
  Stored input(4, {1, 7, -2, 2});
  Stored weight(1, {1, 10});
  Stored output = Stored::unwritten(1, 4);
  run(oneSection({.rows = 1}, 2, input, output).set(firstHead.norm, weight), F32,
      {std::array{0, 1}});
  EXPECT_THAT(output.values(), isNear({0.2F, 14, -1, 10}));
}

TEST(CpuQkNormRope, RotatesByThePositionInTheSequence) {
  Stored input(4, {1, 0, 0, 1, 1, 0, 0, 1});
  Stored output = Stored::unwritten(3, 4);
  // Tokens 6 and 7 are position 2 of one sequence, and position 0 of the next.
  run(oneSection({.outputRow = 1, .token = 6, .rows = 2}, 4, input, output)
          .set(firstHead.rotaryBase, 100),
      F32, {std::array{0, 4, 7, 9}});
  EXPECT_THAT(output.values(), isNear({NAN, NAN, NAN, NAN, std::cos(2.0F), -std::sin(0.2F),
                                       std::sin(2.0F), std::cos(0.2F), 1, 0, 0, 1}));
}

TEST(CpuQkNormRope, StartsAtTheFirstPositionAndScales) {
  const plan::RotaryScaling scaling{
      .kind = plan::RotaryScaling::Kind::Linear, .factor = 4, .attentionFactor = 3};
  Stored values(2, {1, 0});
  run(oneSection({.token = 5, .rows = 1}, 2, values, values)
          .set(firstHead.rotaryBase, 9)
          .set(firstHead.scaling, scaling),
      F32, {std::array{0, 4, 6}, std::array{50, 7}});
  EXPECT_THAT(values.values(), isNear({3 * std::cos(2.0F), 3 * std::sin(2.0F)}));
}

TEST(CpuQkNormRope, TurnsByListedFrequencies) {
  const plan::RotaryScaling listed{.kind = plan::RotaryScaling::Kind::Listed,
                                   .frequencies = {0.5, -0.125}};
  Stored values(4, {1, 1, 0, 0});
  run(oneSection({.token = 2, .rows = 1}, 4, values, values)
          .set(firstHead.rotaryBase, 9)
          .set(firstHead.scaling, listed),
      F32, {std::array{0, 3}});
  EXPECT_THAT(values.values(),
              isNear({std::cos(1.0F), std::cos(0.25F), std::sin(1.0F), -std::sin(0.25F)}));
}

TEST(CpuCopy, MovesEachRun) {
  Stored input(2, {1, 2, 3, 4, 5, 6}, F16);
  Stored output = Stored::unwritten(4, 1, F16);
  run({copy, {{0, 3, 0, 1}, {1, 0, 1, 2}}, {input.part(1, 1), output}}, F16);
  EXPECT_THAT(output.values(), isNear({4, 6, NAN, 2}));
}

} // namespace
} // namespace tpo::runtime::cpu
