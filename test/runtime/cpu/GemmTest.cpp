#include "runtime/cpu/Stored.h"

namespace tpo::runtime::cpu {
namespace {

using namespace kernels;

TEST(CpuGemm, MultipliesPartsOfWiderRowsAndAddsTheBias) {
  for (const plan::DType dtype : {F32, BF16, F16}) {
    Stored input(3, {NAN, 1, 2, NAN, 3, 4}, dtype);
    Stored weight(2, {1, 0, 1, 1, 2, -1}, dtype);
    Stored bias(1, {10, 20, 30}, dtype);
    Stored output = Stored::unwritten(2, 4, dtype);
    run(KernelCall(gemm, 2, {input.part(1, 2), weight, output.part(0, 3)}).set(gemm.bias, bias),
        dtype);
    EXPECT_THAT(output.values(), isNear({11, 23, 30, NAN, 13, 27, 32, NAN}));
  }
}

TEST(CpuGemm, CrossesPanelsInEveryDimension) {
  constexpr int64_t size = 515;
  std::vector<float> numbered(size * size);
  std::vector<float> reverse(size * size);
  std::vector<float> expected(size * size);
  for (int64_t row = 0; row < size; ++row) {
    reverse[(row * size) + size - 1 - row] = 1;
    for (int64_t column = 0; column < size; ++column)
      numbered[(row * size) + column] = expected[(row * size) + size - 1 - column] =
          static_cast<float>((row * size) + column);
  }
  Stored input(size, numbered);
  Stored weight(size, reverse);
  Stored output = Stored::unwritten(size, size);
  run({gemm, size, {input, weight, output}});
  EXPECT_TRUE(output.values() == expected);
}

/// With y = x * w^T, the three products <dy, y>, <dx, x> and <dw, w> are one number.
TEST(CpuGemm, BothGradientsAreAdjointAcrossPanels) {
  constexpr int64_t rows = 513;
  constexpr int64_t depth = 515;
  constexpr int64_t columns = 517;
  for (const plan::DType dtype : {F32, F16}) {
    // Sums of these stay small whole numbers, which f16 holds exactly.
    const auto draw = [&](int64_t height, int64_t width) {
      std::vector<float> values = randomValues(height * width);
      std::ranges::transform(values, values.begin(), [](float x) { return std::round(x); });
      return Stored(width, values, dtype);
    };
    Stored input = draw(rows, depth);
    Stored weight = draw(columns, depth);
    Stored outputGrad = draw(rows, columns);
    Stored output = Stored::unwritten(rows, columns, dtype);
    Stored inputGrad = Stored::unwritten(rows, depth, dtype);
    const std::vector<float> earlier = draw(columns, depth).values();
    std::vector<float> total = earlier;
    run({gemm, rows, {input, weight, output}}, dtype);
    run(KernelCall(gemm, rows, {outputGrad, weight, inputGrad}).set(gemm.transposesWeight, true),
        dtype);
    run(KernelCall(weightGrad, rows, {outputGrad, input})
            .setGradient(weightGrad.weight, total.data()),
        dtype);

    const double expected = dot(outputGrad.values(), output.values());
    ASSERT_NE(expected, 0);
    EXPECT_EQ(dot(inputGrad.values(), input.values()), expected);
    EXPECT_EQ(dot(total, weight.values()) - dot(earlier, weight.values()), expected);
  }
}

TEST(CpuGemm, KeepsSumsInF32BetweenPanels) {
  // bf16 cannot hold the running sum of 257.
  std::vector<float> terms(1000);
  terms[0] = 256;
  terms[1] = 1;
  terms[999] = -256;
  Stored input(1000, terms, BF16);
  Stored ones(1000, std::vector<float>(1000, 1), BF16);
  Stored output = Stored::unwritten(1, 1, BF16);
  run({gemm, 1, {input, ones, output}}, BF16);
  EXPECT_THAT(output.values(), isNear({1}));
}

} // namespace
} // namespace tpo::runtime::cpu
