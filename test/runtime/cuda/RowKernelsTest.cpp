#include "runtime/cuda/Rig.h"

#include <gmock/gmock.h>

namespace tpo::runtime::cuda {
namespace {

using namespace kernels;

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

TEST_P(KernelTest, ReduceAddNorm) {
  std::vector sizes(normSizes.begin(), normSizes.end());
  // Too wide for shared memory.
  sizes.push_back({5, 32768, 2});
  for (const NormSize &size : sizes)
    for (const bool isCentered : {false, true})
      compare([&](Rig &rig) {
        const auto [rows, columns, ranks] = size;
        const std::vector<Matrix> addends = partialSums(rig, size);
        rig.load(rows);
        rig.run({KernelCall(reduceAddNorm, rows, {addends[0]})
                     .setPartials(addends)
                     .set(reduceAddNorm.normed, rig.output(rows, columns, 2))
                     .set(reduceAddNorm.bias, rig.weight(columns))
                     .set(reduceAddNorm.residual, rig.input(rows, columns, 2, 5))
                     .set(reduceAddNorm.sum, rig.output(rows, columns))
                     .set(reduceAddNorm.norm, rig.weight(columns))
                     .set(reduceAddNorm.normBias, isCentered ? rig.weight(columns) : Matrix{})
                     .set(reduceAddNorm.epsilon, 0.25)
                     .set(reduceAddNorm.offset, isCentered ? 0 : 1)
                     .set(reduceAddNorm.isCentered, isCentered)});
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
        const Matrix weight = rig.weight(columns);
        const Operand residual = rig.input(rows, columns);
        rig.load(rows, 2);
        rig.run(
            {KernelCall(normGrad, rows, {addends[0], input, weight, rig.output(rows, columns, 2)})
                 .setPartials(addends)
                 .set(normGrad.residual, residual)
                 .set(normGrad.epsilon, 0.25)
                 .set(normGrad.offset, isCentered ? 0 : 1)
                 .set(normGrad.isCentered, isCentered)
                 .setGradient(normGrad.norm, rig.gradient(columns, roundings))
                 .setGradient(normGrad.normBias,
                              isCentered ? rig.gradient(columns, roundings) : nullptr)});
      });
}

TEST_P(KernelTest, NormGradWithAFrozenWeight) {
  for (const bool hasBiasGrad : {false, true})
    compare([&](Rig &rig) {
      constexpr int64_t rows = 9;
      constexpr int64_t columns = 264;
      rig.load(rows);
      rig.run({KernelCall(normGrad, rows,
                          {rig.input(rows, columns), rig.input(rows, columns), rig.weight(columns),
                           rig.output(rows, columns)})
                   .set(normGrad.isCentered, true)
                   .setGradient(normGrad.normBias, hasBiasGrad ? rig.gradient(columns) : nullptr)});
    });
}

TEST_F(GpuTest, RefusesANormTooWideToDifferentiate) {
  Rig rig(true, {});
  const Matrix row = rig.input(1, 23992);
  const KernelCall call(normGrad, 1, {row, row, row, row});
  rig.load(1);
  EXPECT_THAT([&] { rig.prepare(call); },
              ThrowsMessage<Error>(HasSubstr("a norm's gradient over 23992 columns is wider")));
}

TEST_P(KernelTest, SplitNormAndItsGradient) {
  for (const NormSize &size : normSizes)
    for (const bool isFrozen : {false, true})
      compare([&](Rig &rig) {
        const auto [rows, columns, ranks] = size;
        const Matrix input = rig.input(rows, columns);
        const Matrix grad = rig.input(rows, columns);
        const Matrix weight = rig.weight(columns);
        // The peers' columns are like this rank's, so their sums of squares are positive.
        std::vector<Matrix> sums{rig.floatOutput(rows, 2)};
        const auto typical = static_cast<float>(columns);
        while (std::ssize(sums) < ranks)
          sums.push_back({rig.floats(rig.draw(2 * rows, typical / 2, typical)).data, 2, 2});
        const auto finish = [&](const auto &kernel) {
          return KernelCall(kernel, rows, {})
              .set(kernel.input, input)
              .setShare(kernel.input, {{0, columns}, ranks * columns})
              .set(kernel.sums, sums[0])
              .setPartials(sums)
              .set(kernel.norm, weight)
              .set(kernel.epsilon, 0.25)
              .set(kernel.offset, 1);
        };
        rig.load(rows);
        rig.run({KernelCall(normSums, rows, {input, rig.floatOutput(rows, 2)}),
                 KernelCall(normSums, rows, {input, sums[0]})
                     .set(normSums.outputGrad, grad)
                     .set(normSums.norm, weight)
                     .set(normSums.offset, 1),
                 finish(splitNorm).set(splitNorm.output, rig.output(rows, columns)),
                 finish(splitNormGrad)
                     .set(splitNormGrad.outputGrad, grad)
                     .set(splitNormGrad.inputGrad, rig.output(rows, columns))
                     .setGradient(splitNormGrad.norm, isFrozen ? nullptr : rig.gradient(columns))});
      });
}

TEST_P(KernelTest, BiasGrad) {
  for (const NormSize &size : normSizes)
    compare([&](Rig &rig) {
      rig.load(size.rows, 1);
      rig.run({KernelCall(biasGrad, size.rows, {rig.input(size.rows, size.columns)})
                   .setGradient(biasGrad.bias, rig.gradient(size.columns))});
    });
}

const plan::RotaryScaling yarn{.kind = plan::RotaryScaling::Kind::Yarn,
                               .factor = 4,
                               .originalPositions = 256,
                               .attentionFactor = 1.14};
constexpr double rotaryBase = 1e4;

struct HeadSection {
  int64_t heads = 0;
  bool isNormed = false;
  bool isRotated = false;
  /// The section that has the gradient of its norm's weight. With none, that is frozen.
  std::optional<size_t> gradientOf;
  double epsilon = 0.25;
  int64_t rotaryDim = 0;
  bool isInterleaved = false;
};

struct RotaryCase {
  int64_t headDim = 0;
  int64_t rotaryDim = 0;
  bool isInterleaved = false;

  /// One with a norm, one without, and one that does not turn.
  [[nodiscard]] std::vector<HeadSection> sections() const {
    return {{3, true, true, 0, 0.25, rotaryDim, isInterleaved},
            {1, false, true, std::nullopt, 0, rotaryDim, isInterleaved},
            {2}};
  }
};
/// With whole packets and without, and with heads that take a team more than one turn.
constexpr std::array<RotaryCase, 9> otherRotaryForms{{{6, 2},
                                                      {80, 32},
                                                      {80, 20},
                                                      {128, 96},
                                                      {544, 528},
                                                      {6, 0, true},
                                                      {128, 0, true},
                                                      {80, 20, true},
                                                      {544, 64, true}}};

void setFunction(Rig &rig, KernelCall &call, const HeadFunction &function,
                 const HeadSection &section, int64_t headDim) {
  if (section.isNormed)
    call.set(function.norm, rig.weight(headDim))
        .set(function.epsilon, section.epsilon)
        .set(function.offset, section.heads > 1 ? 1 : 0);
  if (section.isRotated)
    call.set(function.rotaryBase, rotaryBase)
        .set(function.scaling, yarn)
        .set(function.rotaryDim, section.rotaryDim)
        .set(function.isInterleaved, section.isInterleaved);
}

/// On more sequences than one upload takes, each from a position of its own.
void runOnManySequences(Rig &rig, int32_t rows, const KernelCall &call) {
  std::vector<int32_t> lengths(300, 1);
  lengths.push_back(rows - 300);
  std::vector<int32_t> firstPositions(lengths.size());
  std::ranges::generate(firstPositions, [next = 0]() mutable { return next += 1009; });
  rig.load(rows);
  rig.setLengths(lengths, firstPositions);
  rig.run({call});
}

void transformHeads(Rig &rig, int64_t headDim, const std::vector<HeadSection> &sections) {
  constexpr int64_t rows = 350;
  KernelCall call(qkNormRope, shuffledRuns(rows), {});
  for (size_t index = 0; index < sections.size(); ++index) {
    const auto &[input, function, output] = qkNormRope.sections[index];
    const int64_t columns = sections[index].heads * headDim;
    call.set(input, rig.input(rows, columns));
    setFunction(rig, call, function, sections[index], headDim);
    call.set(output, rig.output(rows, columns));
  }
  runOnManySequences(rig, rows, call.set(qkNormRope.headDim, headDim));
}

TEST_P(KernelTest, QkNormRope) {
  for (const int64_t headDim : {6, 80, 128, 544})
    compare([&](Rig &rig) { transformHeads(rig, headDim, RotaryCase{headDim}.sections()); });
}

TEST_P(KernelTest, QkNormRopePartialOrInterleaved) {
  for (const RotaryCase &form : otherRotaryForms)
    compare([&](Rig &rig) { transformHeads(rig, form.headDim, form.sections()); });
}

TEST_P(KernelTest, QkNormRopeListedFrequencies) {
  const plan::RotaryScaling listed{.kind = plan::RotaryScaling::Kind::Listed,
                                   .attentionFactor = 1.25,
                                   .frequencies = {1, -0.3, 0.007, 0}};
  compare([&](Rig &rig) {
    constexpr int64_t rows = 350;
    constexpr int64_t headDim = 8;
    const auto &[input, function, output] = qkNormRope.sections[0];
    KernelCall call(qkNormRope, shuffledRuns(rows), {});
    call.set(input, rig.input(rows, 3 * headDim))
        .set(function.rotaryBase, rotaryBase)
        .set(function.scaling, listed)
        .set(output, rig.output(rows, 3 * headDim));
    runOnManySequences(rig, rows, call.set(qkNormRope.headDim, headDim));
  });
}

void differentiateHeads(Rig &rig, int32_t rows, int64_t headDim,
                        const std::vector<HeadSection> &sections) {
  KernelCall call(qkNormRopeGrad, shuffledRuns(rows), {});
  std::array<float *, HeadKernel::maxSections> gradients{};
  for (size_t index = 0; index < sections.size(); ++index) {
    const HeadSection &section = sections[index];
    const auto &[outputGrad, function, input, inputGrad] = qkNormRopeGrad.sections[index];
    const int64_t columns = section.heads * headDim;
    if (section.gradientOf == index)
      gradients[index] = rig.gradient(headDim);
    call.set(outputGrad, rig.input(rows, columns));
    if (section.isNormed)
      call.set(input, rig.input(rows, columns));
    setFunction(rig, call, function, section, headDim);
    call.set(inputGrad, rig.output(rows, columns));
    if (section.gradientOf)
      call.setGradient(function.norm, gradients[*section.gradientOf]);
  }
  runOnManySequences(rig, rows, call.set(qkNormRopeGrad.headDim, headDim));
}

TEST_P(KernelTest, QkNormRopeGrad) {
  // The largest has more heads than there are blocks to take them at once.
  for (const auto &[headDim, rows] : {std::pair{6, 350}, {80, 350}, {128, 3001}, {544, 350}})
    compare([&, headDim = headDim, rows = rows](Rig &rig) {
      differentiateHeads(rig, rows, headDim, {{5, true, true, 0}, {1, true, true, 1}, {2}});
    });
}

TEST_P(KernelTest, QkNormRopeGradPartialOrInterleaved) {
  for (const RotaryCase &form : otherRotaryForms) {
    std::vector<HeadSection> sections = form.sections();
    compare([&](Rig &rig) { differentiateHeads(rig, 350, form.headDim, sections); });
    // Without any norm it is the forward kernel, turning back.
    sections.erase(sections.begin());
    compare([&](Rig &rig) { differentiateHeads(rig, 350, form.headDim, sections); });
  }
}

TEST_P(KernelTest, QkNormRopeGradWithASharedNormOfOddSize) {
  compare([](Rig &rig) {
    differentiateHeads(rig, 350, 7, {{2, true, false, 0}, {3, true, false, 0}, {1, true}});
  });
}

TEST_P(KernelTest, QkNormRopeGradWithNoEpsilonAndAPartlyIdleWarp) {
  compare([](Rig &rig) { differentiateHeads(rig, 351, 128, {{2, true, true, 0, /*epsilon=*/0}}); });
}

TEST_P(KernelTest, QkNormRopeGradWithoutANorm) {
  compare([](Rig &rig) { differentiateHeads(rig, 350, 64, {{3, false, true}}); });
}

TEST_P(KernelTest, Copy) {
  compare([](Rig &rig) {
    rig.load(50);
    rig.run({KernelCall(copy, shuffledRuns(50), {rig.input(50, 72), rig.output(50, 72, 0)})});
  });
}

TEST_F(GpuTest, SumsAndZeroesFloats) {
  compare({}, [](Rig &rig) {
    constexpr int64_t count = 1001;
    std::array<float *, 7> addends{};
    std::ranges::generate(addends, [&] { return rig.gradient(count); });
    rig.plan.backwardCalls.emplace_back();
    Kernels &kernels = rig.load(1);
    kernels.sumFloats(addends, addends[2], count - 1);
    kernels.zero(addends[3] + 1, 36);
  });
}

TEST_F(GpuTest, AllocatesOnlyWhatThePlanUses) {
  Rig rig(true, {});
  const Operand rows = rig.input(1, 64);
  const Kernels &loaded = rig.load(4096);
  rig.prepare(KernelCall(map, 1, {rows, rows}).set(map.body, "y0 = -x0"));
  rig.prepare({copy, 1, {rows, rows}});
  EXPECT_EQ(loaded.allocatedBytes(), 0);
  rig.prepare({biasGrad, 1, {rows}});
  rig.prepare({normGrad, 1, {rows, rows, rows, rows}});
  EXPECT_EQ(loaded.allocatedBytes(), 8 << 20);
}

} // namespace
} // namespace tpo::runtime::cuda
