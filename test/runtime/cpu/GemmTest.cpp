#include "cpu/Gemm.h"

#include "runtime/cpu/Stored.h"

namespace tpo::runtime::cpu {
namespace {

using enum plan::DType;

TEST(CpuGemm, MultipliesPartsOfWiderRowsAndAddsTheBias) {
  for (const plan::DType dtype : {F32, BF16, F16}) {
    Stored input(3, {NAN, 1, 2, NAN, 3, 4}, dtype);
    Stored weight(2, {1, 0, 1, 1, 2, -1}, dtype);
    Stored bias(1, {10, 20, 30}, dtype);
    Stored output = Stored::unwritten(2, 4, dtype);
    Gemm(dtype).run({2, input.part(1, 2), weight.data(), bias.data(), output.part(0, 3)});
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
  Gemm(F32).run({size, input.all(), weight.data(), nullptr, output.all()});
  EXPECT_TRUE(output.values() == expected);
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
  Gemm(BF16).run({1, input.all(), ones.data(), nullptr, output.all()});
  EXPECT_THAT(output.values(), isNear({1}));
}

} // namespace
} // namespace tpo::runtime::cpu
