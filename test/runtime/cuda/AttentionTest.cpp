#include "device/cuda/Attention.h"
#include "plan/memory/CudaMemory.h"
#include "runtime/cuda/Rig.h"

#include <cmath>
#include <gmock/gmock.h>
#include <numeric>

namespace tpo::runtime::cuda {
namespace {

using plan::DType;
/// cuDNN rounds the probabilities, and the gradients of the scores and of each query head's keys.
constexpr float roundings = 4;

struct Case {
  const char *name = "";
  Setting setting;
  int64_t queryHeads = 4;
  int64_t keyHeads = 2;
  int64_t headDim = 64;
  int64_t window = 0;
  bool isDeterministic = false;
  /// Plans pick the layout by GPU, so only this test runs the staged one on every GPU.
  bool isStaged = false;
};

/// An attention and its gradient, over exactly `rows` rows of memory.
struct Layer {
  Layer(Rig &rig, const Case &shape, int64_t rows) {
    const int64_t queryColumns = shape.queryHeads * shape.headDim;
    const int64_t keyColumns = shape.keyHeads * shape.headDim;
    const std::array operands{rig.input(rows, queryColumns),
                              rig.input(rows, keyColumns),
                              rig.input(rows, keyColumns),
                              rig.output(rows, queryColumns, roundings),
                              rig.floatOutput(rows, shape.queryHeads),
                              rig.input(rows, queryColumns),
                              rig.output(rows, queryColumns, roundings),
                              rig.output(rows, keyColumns, roundings),
                              rig.output(rows, keyColumns, roundings)};
    const auto &[q, k, v, output, stats, outputGrad, qGrad, kGrad, vGrad] = operands;
    call = {{q, k, v, output, shape.headDim, shape.window, stats}, outputGrad, qGrad, kGrad, vGrad};
    // The gradient amplifies the last bit of the output, so both devices get the same one to read.
    attended = rig.input(rows, queryColumns);
    steps = {plan::Attention{q, k, v, output, shape.headDim, shape.window, stats},
             plan::AttentionGrad{q, k, v, output, stats, outputGrad, qGrad, kGrad, vGrad,
                                 shape.headDim, shape.window}};
    rig.plan.isDeterministic = shape.isDeterministic;
  }

  void run(Kernels &kernels) const {
    kernels.attention(call.forward);
    kernels.attentionGrad(gradientCall());
  }

  [[nodiscard]] AttentionGradCall gradientCall() const {
    AttentionGradCall gradient = call;
    gradient.forward.output = attended;
    return gradient;
  }

  AttentionGradCall call;
  Matrix attended;
  std::vector<plan::Operation> steps;
};

void runStaged(Rig &rig, const Layer &layer, std::span<const int32_t> starts) {
  Sequences sequences(starts.back());
  sequences.upload(starts, {}, rig.stream());
  Attentions attentions(rig.setting.dtype, starts.back(), AttentionLayout::Staged);
  const std::array jobs{AttentionJob(layer.call.forward),
                        AttentionJob(layer.gradientCall(), rig.plan.isDeterministic)};
  for (const AttentionJob &job : jobs)
    attentions.prepare(job);
  for (const AttentionJob &job : jobs)
    attentions.launch(job, sequences, rig.stream());
  check(cudaStreamSynchronize(rig.stream()), "run attention");
}

class AttentionTest : public GpuTest, public testing::WithParamInterface<Case> {};

TEST_P(AttentionTest, MatchesTheCpuAndStaysInsideTheBatch) {
  const Case &shape = GetParam();
  std::vector<int32_t> lengths = {1, 130, 7};
  // More sequences than any launch takes, then some for each bucket.
  if (!shape.isStaged) {
    lengths.insert(lengths.end(), 1100, 1);
    lengths.insert(lengths.end(), {64, 128, 2100, 2, 300});
  }
  const int64_t tokens = std::reduce(lengths.begin(), lengths.end());
  compare(
      shape.setting,
      [&](Rig &rig) {
        const Layer layer(rig, shape, tokens + 50);
        if (rig.isGpu && shape.isStaged) {
          rig.load({}, tokens);
          runStaged(rig, layer, rig.setLengths(lengths));
          return;
        }
        Kernels &kernels = rig.load(layer.steps, tokens + 50);
        if (rig.isGpu && bestAttentionLayout() == AttentionLayout::Packed)
          EXPECT_NEAR(kernels.allocatedBytes(), plan::cudaExecutorBytes(rig.plan, 0), 256 << 10);
        rig.setLengths(lengths);
        layer.run(kernels);
      },
      shape.isDeterministic ? Rerun::SameBits : Rerun::SameValues);
}

INSTANTIATE_TEST_SUITE_P(
    Gpu, AttentionTest,
    testing::Values(Case{"Grouped", {DType::BF16, 8}},
                    Case{"Window", {DType::F16, 0}, 3, 1, 128, 5},
                    Case{"Ungrouped", {DType::F16, 8}, 3, 3, 64, 200},
                    Case{"OddHeadSize", {DType::BF16, 0}, 2, 1, 24},
                    Case{"Deterministic", {DType::BF16, 0}, 3, 1, 64, 0, true},
                    Case{"DeterministicWindow", {DType::F16, 8}, 4, 2, 128, 200, true},
                    Case{"Staged", {DType::BF16, 8}, 4, 2, 64, 0, false, true},
                    Case{"StagedDeterministicWindow", {DType::F16, 0}, 3, 1, 64, 5, true, true}),
    [](const testing::TestParamInfo<Case> &info) { return info.param.name; });

TEST_F(GpuTest, AttentionWithoutStatistics) {
  compare({}, [](Rig &rig) {
    Layer layer(rig, {}, 100);
    layer.call.forward.stats = {};
    std::get<plan::Attention>(layer.steps[0]).stats.reset();
    Kernels &kernels = rig.load({layer.steps[0]}, 100);
    rig.setLengths({1, 99});
    kernels.attention(layer.call.forward);
  });
}

TEST_F(GpuTest, AttentionForgetsABatchThatOverflowed) {
  compare(
      {},
      [](Rig &rig) {
        const Layer layer(rig, {}, 171);
        Layer overflowed(rig, {}, 512);
        overflowed.call.outputGrad = rig.output(512, overflowed.call.outputGrad.columns);
        Kernels &kernels = rig.load(layer.steps, 512);
        rig.setLengths({512});
        overflowed.run(kernels);
        rig.setLengths({170, 1});
        layer.run(kernels);
      },
      Rerun::SameValues);
}

TEST_F(GpuTest, CapturedAttentionServesOtherBoundaries) {
  if (bestAttentionLayout() != AttentionLayout::Packed)
    GTEST_SKIP() << "cuDNN takes no packed sequences on this GPU";
  const auto calls = [](Rig &rig) {
    const Layer layer(rig, {}, 500);
    Kernels &kernels = rig.load(layer.steps, 500);
    const std::vector<int32_t> lengths = {1, 300, 199};
    if (!rig.isGpu) {
      rig.setLengths(lengths);
      layer.run(kernels);
      return;
    }
    // These take two launches each, of which the second is empty for the last batch.
    kernels.boundSequences(100, 300);
    cudaGraph_t graph = nullptr;
    cudaGraphExec_t executable = nullptr;
    check(cudaStreamBeginCapture(rig.stream(), cudaStreamCaptureModeGlobal), "capture");
    layer.run(kernels);
    check(cudaStreamEndCapture(rig.stream(), &graph), "capture");
    const Owned<cudaGraph_t, cudaGraphDestroy> ownedGraph(graph);
    check(cudaGraphInstantiate(&executable, graph), "instantiate");
    const Owned<cudaGraphExec_t, cudaGraphExecDestroy> ownedExecutable(executable);
    for (const auto &batch : {std::vector<int32_t>(100, 5), lengths}) {
      rig.setLengths(batch);
      check(cudaGraphLaunch(executable, rig.stream()), "replay");
    }
  };
  compare({}, calls, Rerun::SameValues);
}

TEST_F(GpuTest, RefusesAHeadSizeThatCudnnCannotDifferentiate) {
  Rig rig(true, {});
  const Layer layer(rig, {.headDim = 264}, 1);
  EXPECT_THAT([&] { rig.load({layer.steps[1]}, 128); },
              testing::ThrowsMessage<Error>(testing::StartsWith(
                  "cuDNN cannot differentiate attention with 4 heads of size 264 on this GPU")));
}

} // namespace
} // namespace tpo::runtime::cuda
