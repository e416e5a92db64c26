#include "runtime/cuda/Rig.h"

#include <gmock/gmock.h>

namespace tpo::runtime::cuda {
namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;

struct NormSize {
  int64_t rows;
  int64_t columns;
  int ranks;
};
/// The second has more rows than a norm's gradient has blocks, and more than 48 KB in each.
constexpr std::array<NormSize, 4> normSizes{
    {{1, 8, 1}, {300, 8192, 1}, {37, 101, 3}, {5000, 72, 11}}};

std::vector<Matrix> partialSums(Rig &rig, const NormSize &size) {
  std::vector<Matrix> addends(size.ranks);
  std::ranges::generate(addends, [&] { return rig.input(size.rows, size.columns).matrix(); });
  return addends;
}

TEST_P(KernelTest, Combine) {
  std::vector sizes(normSizes.begin(), normSizes.end());
  // Too wide for shared memory.
  sizes.push_back({5, 32768, 2});
  for (const NormSize &size : sizes)
    for (const bool isCentered : {false, true})
      compare([&](Rig &rig) {
        const auto [rows, columns, ranks] = size;
        const std::vector<Matrix> addends = partialSums(rig, size);
        const Operand normed = rig.output(rows, columns, 2);
        const CombineCall call{.rows = rows,
                               .addends = addends,
                               .bias = rig.weight(columns),
                               .residual = rig.input(rows, columns, 2, 5),
                               .sum = rig.output(rows, columns),
                               .normWeight = rig.weight(columns),
                               .epsilon = 0.25,
                               .normed = normed,
                               .isCentered = isCentered,
                               .normBias = isCentered ? rig.weight(columns) : nullptr};
        rig.load({plan::Combine{.normed = normed}}, rows).combine(call);
      });
}

TEST_P(KernelTest, NormGrad) {
  for (const NormSize &size : normSizes)
    for (const bool isCentered : {false, true})
      compare([&](Rig &rig) {
        const auto [rows, columns, ranks] = size;
        const std::vector<Matrix> addends = partialSums(rig, size);
        const Operand input = rig.input(rows, columns, 2, 5);
        // The GPU rounds the sum of the partials, as a reduce does.
        const float roundings = ranks > 1 ? 2 : 0;
        const NormGradCall call{.rows = rows,
                                .addends = addends,
                                .input = input,
                                .normWeight = rig.weight(columns),
                                .epsilon = 0.25,
                                .isCentered = isCentered,
                                .residual = rig.input(rows, columns),
                                .inputGrad = rig.output(rows, columns, 2),
                                .weightGrad = rig.gradient(columns, roundings),
                                .biasGrad =
                                    isCentered ? rig.gradient(columns, roundings) : nullptr};
        rig.load({plan::NormGrad{.input = input, .norm = {.bias = 0}}}, rows, 2).normGrad(call);
      });
}

TEST_P(KernelTest, NormGradWithAFrozenWeight) {
  for (const bool hasBiasGrad : {false, true})
    compare([&](Rig &rig) {
      constexpr int64_t rows = 9;
      constexpr int64_t columns = 264;
      const Matrix outputGrad = rig.input(rows, columns);
      const Operand input = rig.input(rows, columns);
      const NormGradCall call{.rows = rows,
                              .addends = {&outputGrad, 1},
                              .input = input,
                              .normWeight = rig.weight(columns),
                              .isCentered = true,
                              .inputGrad = rig.output(rows, columns),
                              .biasGrad = hasBiasGrad ? rig.gradient(columns) : nullptr};
      rig.load({plan::NormGrad{.input = input}}, rows).normGrad(call);
    });
}

TEST_F(GpuTest, RefusesANormTooWideToDifferentiate) {
  Rig rig(true, {});
  const plan::NormGrad step{.input = rig.input(1, 23992)};
  EXPECT_THAT([&] { rig.load({step}, 1); },
              ThrowsMessage<Error>(HasSubstr("a norm's gradient over 23992 columns is wider")));
}

TEST_P(KernelTest, ActivateAndItsGradient) {
  using enum plan::Activation;
  for (const plan::Activation function : {Silu, Gelu, GeluTanh, Relu})
    for (const bool isGated : {false, true})
      compare([&](Rig &rig) {
        constexpr int64_t rows = 67;
        constexpr int64_t columns = 328;
        std::vector<float> values = rig.draw(rows * columns, 5);
        std::ranges::copy(std::array{0.0F, -100.0F, 100.0F}, values.begin());
        const Matrix input = rig.input(columns, values);
        const Matrix multiplier = isGated ? rig.input(rows, columns).matrix() : Matrix{};
        Kernels &kernels = rig.load({plan::Activate{}, plan::ActivateGrad{}}, rows);
        kernels.activate({rows, function, input, multiplier, rig.output(rows, columns)});
        kernels.activateGrad({rows, function, rig.input(rows, columns), input, multiplier,
                              rig.output(rows, columns),
                              isGated ? rig.output(rows, columns).matrix() : Matrix{}});
      });
}

TEST_P(KernelTest, BiasGrad) {
  for (const NormSize &size : normSizes)
    compare([&](Rig &rig) {
      const Operand outputGrad = rig.input(size.rows, size.columns);
      rig.load({plan::BiasGrad{outputGrad}}, size.rows, 1)
          .biasGrad({size.rows, outputGrad, rig.gradient(size.columns)});
    });
}

constexpr plan::RotaryScaling yarn{.kind = plan::RotaryScaling::Kind::Yarn,
                                   .factor = 4,
                                   .originalPositions = 256,
                                   .attentionFactor = 1.14};
constexpr double rotaryBase = 1e4;

/// More sequences than one upload takes, each from a position of its own.
void setManySequences(Rig &rig, int32_t rows) {
  std::vector<int32_t> lengths(300, 1);
  lengths.push_back(rows - 300);
  std::vector<int32_t> firstPositions(lengths.size());
  std::ranges::generate(firstPositions, [next = 0]() mutable { return next += 1009; });
  rig.setLengths(lengths, firstPositions);
}

TEST_P(KernelTest, Heads) {
  for (const int64_t headDim : {6, 80, 128, 544})
    compare([&](Rig &rig) {
      constexpr int64_t rows = 350;
      const auto section = [&](int64_t heads, bool isNormed, double base) {
        return HeadsCall::Section{
            rig.input(rows, heads * headDim),  isNormed ? rig.weight(headDim) : nullptr, 0.25, base,
            rig.output(rows, heads * headDim), base == 0 ? plan::RotaryScaling{} : yarn};
      };
      const std::array sections{section(3, true, rotaryBase), section(1, false, rotaryBase),
                                section(2, false, 0)};
      Kernels &kernels =
          rig.load({plan::Heads{headDim, {{.rotaryBase = rotaryBase, .scaling = yarn}}}}, rows);
      setManySequences(rig, rows);
      kernels.heads({shuffledRuns(rows), headDim, sections});
    });
}

void differentiateHeads(Rig &rig, int32_t rows, int64_t headDim,
                        const std::vector<HeadsGradCall::Section> &sections) {
  const plan::HeadsGrad step{
      headDim, {{.norm = plan::RmsNorm{}, .rotaryBase = rotaryBase, .scaling = yarn}}};
  Kernels &kernels = rig.load({step}, rows);
  setManySequences(rig, rows);
  kernels.headsGrad({shuffledRuns(rows), headDim, sections});
}

HeadsGradCall::Section gradSection(Rig &rig, int64_t rows, int64_t heads, int64_t headDim,
                                   bool isNormed, bool isRotated, float *weightGrad = nullptr) {
  return {.outputGrad = rig.input(rows, heads * headDim),
          .input = isNormed ? rig.input(rows, heads * headDim).matrix() : Matrix{},
          .normWeight = isNormed ? rig.weight(headDim) : nullptr,
          .epsilon = 0.25,
          .rotaryBase = isRotated ? rotaryBase : 0,
          .scaling = isRotated ? yarn : plan::RotaryScaling{},
          .inputGrad = rig.output(rows, heads * headDim),
          .weightGrad = weightGrad};
}

TEST_P(KernelTest, HeadsGrad) {
  // The largest has more heads than there are blocks to take them at once.
  for (const auto &[headDim, rows] : {std::pair{6, 350}, {80, 350}, {128, 3001}, {544, 350}})
    compare([&, headDim = headDim, rows = rows](Rig &rig) {
      differentiateHeads(rig, rows, headDim,
                         {gradSection(rig, rows, 5, headDim, true, true, rig.gradient(headDim)),
                          gradSection(rig, rows, 1, headDim, true, true, rig.gradient(headDim)),
                          gradSection(rig, rows, 2, headDim, false, false)});
    });
}

TEST_P(KernelTest, HeadsGradWithASharedNormOfOddSize) {
  compare([](Rig &rig) {
    constexpr int32_t rows = 350;
    float *const shared = rig.gradient(7);
    differentiateHeads(rig, rows, 7,
                       {gradSection(rig, rows, 2, 7, true, false, shared),
                        gradSection(rig, rows, 3, 7, true, false, shared),
                        gradSection(rig, rows, 1, 7, true, false)});
  });
}

TEST_P(KernelTest, HeadsGradWithNoEpsilonAndAPartlyIdleWarp) {
  compare([](Rig &rig) {
    constexpr int32_t rows = 351;
    HeadsGradCall::Section section = gradSection(rig, rows, 2, 128, true, true, rig.gradient(128));
    section.epsilon = 0;
    differentiateHeads(rig, rows, 128, {section});
  });
}

TEST_P(KernelTest, HeadsGradWithoutANorm) {
  compare([](Rig &rig) {
    differentiateHeads(rig, 350, 64, {gradSection(rig, 350, 3, 64, false, true)});
  });
}

TEST_P(KernelTest, Copy) {
  compare([](Rig &rig) {
    const std::vector<RowRun> runs = shuffledRuns(50);
    const CopyCall call{runs, rig.input(50, 72), rig.output(50, 72, 0)};
    rig.load({plan::Copy{}}, 50).copy(call);
  });
}

TEST_F(GpuTest, SumsAndZeroesFloats) {
  compare({}, [](Rig &rig) {
    constexpr int64_t count = 1001;
    std::array<float *, 7> addends{};
    std::ranges::generate(addends, [&] { return rig.gradient(count); });
    rig.plan.backwardCalls.emplace_back();
    Kernels &kernels = rig.load({}, 1);
    kernels.sumFloats(addends, addends[2], count - 1);
    kernels.zero(addends[3] + 1, 36);
  });
}

TEST_F(GpuTest, AllocatesOnlyWhatThePlanUses) {
  Rig rig(true, {});
  const Operand rows = rig.input(1, 64);
  EXPECT_EQ(rig.load({plan::Activate{}, plan::Copy{}}, 4096).allocatedBytes(), 0);
  EXPECT_EQ(rig.load({plan::BiasGrad{rows}, plan::NormGrad{.input = rows}}, 4096).allocatedBytes(),
            8 << 20);
}

} // namespace
} // namespace tpo::runtime::cuda
