// Each backward kernel against finite differences of its forward kernel.
#include "device/cpu/Attention.h"
#include "device/cpu/AttentionGrad.h"
#include "device/cpu/RowKernels.h"
#include "runtime/cpu/Stored.h"

namespace tpo::runtime::cpu {
namespace {

using plan::DType::F32;

Stored random(int64_t rows, int64_t columns) { return {columns, randomValues(rows * columns)}; }

/// Gradients of weights are added to, so they start at 1.
Stored ones(int64_t count) { return {1, std::vector<float>(count, 1)}; }

/// The function sum(outputGrad * output), where `forward` writes `output`.
struct Objective {
  Stored &output;
  Stored &outputGrad;
  std::function<void()> forward;

  [[nodiscard]] double slopeAt(float &value) const {
    constexpr float step = 1.0F / 256;
    const float original = value;
    const auto at = [&](float offset) {
      value = original + offset;
      forward();
      return dot(output.values(), outputGrad.values());
    };
    const double slope = (at(step) - at(-step)) / (2 * step);
    value = original;
    return slope;
  }

  void expectGradient(Stored &operand, const Stored &gradient, float startValue = 0,
                      size_t stride = 1) const {
    const std::vector<float> actual = gradient.values();
    for (size_t index = 0; index < actual.size(); index += stride)
      EXPECT_NEAR(actual[index] - startValue, slopeAt(operand.floats()[index]), 1e-3) << index;
  }
};

TEST(CpuGradients, NormsWithPartialSumsAndAResidual) {
  constexpr int64_t rows = 3;
  constexpr int64_t columns = 7;
  for (const bool isCentered : {false, true}) {
    RowKernels kernels(F32, columns);
    Stored input = random(rows, columns);
    Stored weight = random(columns, 1);
    Stored bias = random(columns, 1);
    Stored output = Stored::unwritten(rows, columns);
    Stored outputGrad = random(rows, columns);
    const Objective objective{output, outputGrad, [&] {
                                kernels.combine({rows,
                                                 std::array{input.all()},
                                                 nullptr,
                                                 {},
                                                 {},
                                                 weight.data(),
                                                 0.1,
                                                 output.all(),
                                                 isCentered,
                                                 bias.data()});
                              }};

    Stored first = random(rows, columns);
    Stored second = outputGrad;
    for (int64_t index = 0; index < rows * columns; ++index)
      second.floats()[index] -= first.floats()[index];
    Stored inputGrad(columns, std::vector<float>(rows * columns, 5));
    Stored weightGrad = ones(columns);
    Stored biasGrad = ones(columns);
    kernels.normGrad({rows, std::array{first.all(), second.all()}, input.all(), weight.data(), 0.1,
                      isCentered, /*residual=*/inputGrad.all(), inputGrad.all(),
                      weightGrad.floats(), biasGrad.floats()});
    objective.expectGradient(input, inputGrad, 5);
    objective.expectGradient(weight, weightGrad, 1);
    objective.expectGradient(bias, biasGrad, 1);
  }
}

TEST(CpuGradients, ActivationsWithAndWithoutAMultiplier) {
  using enum plan::Activation;
  for (const plan::Activation function : {Silu, Gelu, GeluTanh, Relu})
    for (const bool isGated : {false, true}) {
      RowKernels kernels(F32, 3);
      Stored input(3, {-3, -1, -0.1F, 0.2F, 1.5F, 4});
      Stored multiplier = random(2, 3);
      const Matrix gate = isGated ? multiplier.all() : Matrix{};
      Stored output = Stored::unwritten(2, 3);
      Stored outputGrad = random(2, 3);
      const Objective objective{output, outputGrad, [&] {
                                  kernels.activate({2, function, input.all(), gate, output.all()});
                                }};

      // In place, as a compiler that saves memory would have it.
      Stored inputGrad = input;
      Stored gateGrad = multiplier;
      const Matrix gateInPlace = isGated ? gateGrad.all() : Matrix{};
      kernels.activateGrad({2, function, outputGrad.all(), inputGrad.all(), gateInPlace,
                            inputGrad.all(), gateInPlace});
      objective.expectGradient(input, inputGrad);
      if (isGated)
        objective.expectGradient(multiplier, gateGrad);
    }
}

TEST(CpuGradients, HeadsThatAreNormedScaledAndMoved) {
  const plan::RotaryScaling scaling{
      .kind = plan::RotaryScaling::Kind::Linear, .factor = 2, .attentionFactor = 1.25};
  Rotations rotations;
  rotations.prepare(10, 4, scaling);
  const std::array starts{0, 4, 9};
  RowKernels kernels(F32, 8);
  Stored input = random(3, 8);
  Stored weight = random(4, 1);
  Stored output = Stored::unwritten(3, 8);
  Stored outputGrad = random(3, 8);
  const std::array there{RowRun{0, 1, 2, 2}, RowRun{2, 0, 7, 1}};
  const std::array forward{
      HeadsCall::Section{input.all(), weight.data(), 0.1, 10, output.all(), scaling}};
  const Objective objective{output, outputGrad,
                            [&] { kernels.heads({there, 4, forward}, rotations, {starts}); }};

  Stored inputGrad = Stored::unwritten(3, 8);
  Stored weightGrad = ones(4);
  const std::array back{RowRun{1, 0, 2, 2}, RowRun{0, 2, 7, 1}};
  const std::array backward{HeadsGradCall::Section{outputGrad.all(), input.all(), weight.data(),
                                                   0.1, 10, scaling, inputGrad.all(),
                                                   weightGrad.floats()}};
  kernels.headsGrad({back, 4, backward}, rotations, {starts});
  objective.expectGradient(input, inputGrad);
  objective.expectGradient(weight, weightGrad, 1);
}

TEST(CpuGradients, BiasAddsUpColumns) {
  Stored outputGrad(3, {NAN, 1, 2, NAN, 30, 40}, plan::DType::BF16);
  Stored biasGrad = ones(2);
  RowKernels(plan::DType::BF16, 2).biasGrad({2, outputGrad.part(1, 2), biasGrad.floats()});
  EXPECT_THAT(biasGrad.values(), isNear({32, 43}));
}

TEST(CpuGradients, AttentionAcrossBlocksSequencesAndWindows) {
  constexpr int64_t headDim = 2;
  constexpr int64_t heads = 4;
  const std::array starts{0, 1, 6, 336};
  const int64_t rows = starts.back();
  for (const int64_t window : {0, 1, 70}) {
    Stored query = random(rows, heads * headDim);
    Stored key = random(rows, 2 * headDim);
    Stored value = random(rows, 2 * headDim);
    Stored output = Stored::unwritten(rows, heads * headDim);
    Stored stats = Stored::unwritten(rows, heads);
    Stored outputGrad = random(rows, heads * headDim);
    const AttentionCall call{query.all(), key.all(), value.all(), output.all(),
                             headDim,     window,    stats.all()};
    Attention attention(F32, headDim);
    const Objective objective{output, outputGrad, [&] { attention.run(call, starts); }};

    objective.forward();
    Stored queryGrad = Stored::unwritten(rows, heads * headDim);
    Stored keyGrad = Stored::unwritten(rows, 2 * headDim);
    Stored valueGrad = keyGrad;
    AttentionGrad(F32, headDim)
        .run({call, outputGrad.all(), queryGrad.all(), keyGrad.all(), valueGrad.all()}, starts);
    objective.expectGradient(query, queryGrad, 0, /*stride=*/107);
    objective.expectGradient(key, keyGrad, 0, /*stride=*/55);
    objective.expectGradient(value, valueGrad, 0, /*stride=*/55);
  }
}

} // namespace
} // namespace tpo::runtime::cpu
