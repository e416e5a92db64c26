// Each backward kernel against finite differences of its forward kernel.
#include "runtime/cpu/Stored.h"

namespace tpo::runtime::cpu {
namespace {

using namespace kernels;

Stored random(int64_t rows, int64_t columns) { return {columns, randomValues(rows * columns)}; }

/// Gradients of weights are added to, so they start at 1.
Stored ones(int64_t count) { return {1, std::vector<float>(count, 1)}; }

/// The function sum(outputGrad * output), where `forward` writes `output`.
struct Objective {
  Stored &output;
  Stored &outputGrad;
  KernelCall forward;
  Sequences sequences;

  [[nodiscard]] double slopeAt(float &value) const {
    constexpr float step = 1.0F / 256;
    const float original = value;
    const auto at = [&](float offset) {
      value = original + offset;
      run(forward, F32, sequences);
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
    Stored input = random(rows, columns);
    Stored weight = random(columns, 1);
    Stored bias = random(columns, 1);
    Stored output = Stored::unwritten(rows, columns);
    Stored outputGrad = random(rows, columns);
    KernelCall forward(reduceAddNorm, rows, {input});
    forward.set(reduceAddNorm.norm, weight)
        .set(reduceAddNorm.normBias, bias)
        .set(reduceAddNorm.epsilon, 0.1)
        .set(reduceAddNorm.isCentered, isCentered)
        .set(reduceAddNorm.normed, output);
    const Objective objective{output, outputGrad, forward};

    Stored first = random(rows, columns);
    Stored second = outputGrad;
    for (int64_t index = 0; index < rows * columns; ++index)
      second.floats()[index] -= first.floats()[index];
    Stored inputGrad(columns, std::vector<float>(rows * columns, 5));
    Stored weightSum = ones(columns);
    Stored biasSum = ones(columns);
    run(KernelCall(normGrad, rows, {first, input, weight, inputGrad})
            .setPartials(std::array<Matrix, 2>{first, second})
            .set(normGrad.residual, inputGrad)
            .set(normGrad.epsilon, 0.1)
            .set(normGrad.isCentered, isCentered)
            .setGradient(normGrad.norm, weightSum.floats())
            .setGradient(normGrad.normBias, biasSum.floats()));
    objective.expectGradient(input, inputGrad, 5);
    objective.expectGradient(weight, weightSum, 1);
    objective.expectGradient(bias, biasSum, 1);
  }
}

TEST(CpuGradients, HeadsThatAreNormedScaledAndMoved) {
  const plan::RotaryScaling scaling{
      .kind = plan::RotaryScaling::Kind::Linear, .factor = 2, .attentionFactor = 1.25};
  const std::array starts{0, 4, 9};
  Stored input = random(3, 8);
  Stored weight = random(4, 1);
  Stored output = Stored::unwritten(3, 8);
  Stored outputGrad = random(3, 8);
  const auto withHeads = [&](const auto &kernel, KernelCall call) {
    const HeadFunction &head = kernel.sections[0].function;
    return call.set(kernel.headDim, 4)
        .set(head.norm, weight)
        .set(head.epsilon, 0.1)
        .set(head.rotaryBase, 10)
        .set(head.scaling, scaling);
  };
  const KernelCall there =
      withHeads(qkNormRope, {qkNormRope, {{0, 1, 2, 2}, {2, 0, 7, 1}}, {input}})
          .set(qkNormRope.sections[0].output, output);
  const Objective objective{output, outputGrad, there, {starts}};

  Stored inputGrad = Stored::unwritten(3, 8);
  Stored weightSum = ones(4);
  const QkNormRopeGrad::Section &back = qkNormRopeGrad.sections[0];
  run(withHeads(qkNormRopeGrad, {qkNormRopeGrad, {{1, 0, 2, 2}, {0, 2, 7, 1}}, {outputGrad}})
          .set(back.input, input)
          .set(back.inputGrad, inputGrad)
          .setGradient(back.function.norm, weightSum.floats()),
      F32, {starts});
  objective.expectGradient(input, inputGrad);
  objective.expectGradient(weight, weightSum, 1);
}

TEST(CpuGradients, BiasAddsUpColumns) {
  Stored outputGrad(3, {NAN, 1, 2, NAN, 30, 40}, BF16);
  Stored biasSum = ones(2);
  run(KernelCall(biasGrad, 2, {outputGrad.part(1, 2)}).setGradient(biasGrad.bias, biasSum.floats()),
      BF16);
  EXPECT_THAT(biasSum.values(), isNear({32, 43}));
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
    KernelCall forward(attention, rows, {query, key, value, output});
    forward.set(attention.stats, stats)
        .set(attention.headDim, headDim)
        .set(attention.window, window);
    const Objective objective{output, outputGrad, forward, {starts}};

    run(forward, F32, {starts});
    Stored queryGrad = Stored::unwritten(rows, heads * headDim);
    Stored keyGrad = Stored::unwritten(rows, 2 * headDim);
    Stored valueGrad = keyGrad;
    run(KernelCall(attentionGrad, rows, {})
            .set(attentionGrad.query, query)
            .set(attentionGrad.key, key)
            .set(attentionGrad.value, value)
            .set(attentionGrad.output, output)
            .set(attentionGrad.stats, stats)
            .set(attentionGrad.outputGrad, outputGrad)
            .set(attentionGrad.queryGrad, queryGrad)
            .set(attentionGrad.keyGrad, keyGrad)
            .set(attentionGrad.valueGrad, valueGrad)
            .set(attentionGrad.headDim, headDim)
            .set(attentionGrad.window, window),
        F32, {starts});
    objective.expectGradient(query, queryGrad, 0, /*stride=*/107);
    objective.expectGradient(key, keyGrad, 0, /*stride=*/55);
    objective.expectGradient(value, valueGrad, 0, /*stride=*/55);
  }
}

} // namespace
} // namespace tpo::runtime::cpu
