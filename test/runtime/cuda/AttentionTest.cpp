#include "kernels/attention/cuda/Attentions.h"
#include "plan/memory/CudaMemory.h"
#include "runtime/cuda/Rig.h"

#include <cmath>
#include <gmock/gmock.h>
#include <numeric>

namespace tpo::runtime::cuda {
namespace {

using namespace kernels;

using plan::DType;
/// cuDNN rounds the probabilities, and the gradients of the scores and of each query head's keys.
constexpr float roundings = 4;

struct Case {
  std::string name;
  Setting setting;
  int64_t queryHeads = 4;
  int64_t keyHeads = 2;
  int64_t headDim = 64;
  int64_t window = 0;
  bool isDeterministic = false;
  /// Plans pick the layout by GPU, so only this test runs the staged one on every GPU.
  bool isStaged = false;
  double scale = 0;
  double softCap = 0;
  bool isCausal = true;
  /// Each bucket takes about a second to compile.
  bool fillsEveryBucket = true;
  bool isPortable = false;
};

/// An attention and its gradient, over exactly `rows` rows of memory.
struct Layer {
  Layer(Rig &rig, const Case &shape, int64_t rows) {
    const int64_t queryColumns = shape.queryHeads * shape.headDim;
    const int64_t keyColumns = shape.keyHeads * shape.headDim;
    // The GPU's tanh is about as exact as f16 is.
    const float tanhRoundings = shape.softCap == 0 ? 0 : 1;
    const std::array operands{rig.input(rows, queryColumns),
                              rig.input(rows, keyColumns),
                              rig.input(rows, keyColumns),
                              rig.output(rows, queryColumns, roundings),
                              rig.floatOutput(rows, shape.queryHeads, tanhRoundings),
                              rig.input(rows, queryColumns),
                              rig.output(rows, queryColumns, roundings),
                              rig.output(rows, keyColumns, roundings),
                              rig.output(rows, keyColumns, roundings)};
    const auto &[q, k, v, output, stats, outputGrad, qGrad, kGrad, vGrad] = operands;
    call = {{q, k, v, output, shape.headDim, shape.window, stats, shape.scale, shape.softCap,
             shape.isCausal},
            outputGrad,
            qGrad,
            kGrad,
            vGrad};
    // The gradient amplifies the last bit of the output, so both devices get the same one to read.
    attended = rig.input(rows, queryColumns);
    gradientStep = plan::Launch(attentionGrad)
                       .set(attentionGrad.query, q)
                       .set(attentionGrad.key, k)
                       .set(attentionGrad.value, v)
                       .set(attentionGrad.output, output)
                       .set(attentionGrad.stats, stats)
                       .set(attentionGrad.outputGrad, outputGrad)
                       .set(attentionGrad.queryGrad, qGrad)
                       .set(attentionGrad.keyGrad, kGrad)
                       .set(attentionGrad.valueGrad, vGrad)
                       .set(attentionGrad.headDim, shape.headDim);
    rig.plan.isDeterministic = shape.isDeterministic;
  }

  [[nodiscard]] AttentionGradCall gradientCall() const {
    AttentionGradCall gradient = call;
    gradient.forward.output = attended;
    return gradient;
  }

  [[nodiscard]] KernelCall forward(int64_t tokens) const {
    const auto &[q, k, v, output, headDim, window, stats, scale, softCap, isCausal] = call.forward;
    return KernelCall(attention, tokens, {q, k, v, output})
        .set(attention.stats, stats)
        .set(attention.headDim, headDim)
        .set(attention.window, window)
        .set(attention.scale, scale)
        .set(attention.softCap, softCap)
        .set(attention.isCausal, isCausal);
  }

  [[nodiscard]] KernelCall backward(int64_t tokens) const {
    const auto &[q, k, v, output, headDim, window, stats, scale, softCap, isCausal] = call.forward;
    return KernelCall(attentionGrad, tokens, {})
        .set(attentionGrad.query, q)
        .set(attentionGrad.key, k)
        .set(attentionGrad.value, v)
        .set(attentionGrad.output, attended)
        .set(attentionGrad.stats, stats)
        .set(attentionGrad.outputGrad, call.outputGrad)
        .set(attentionGrad.queryGrad, call.queryGrad)
        .set(attentionGrad.keyGrad, call.keyGrad)
        .set(attentionGrad.valueGrad, call.valueGrad)
        .set(attentionGrad.headDim, headDim)
        .set(attentionGrad.window, window)
        .set(attentionGrad.scale, scale)
        .set(attentionGrad.softCap, softCap)
        .set(attentionGrad.isCausal, isCausal);
  }

  /// One of those two, for the queries of a block.
  [[nodiscard]] KernelCall onBlock(const AttentionKernel &kernel, plan::Range block) const {
    const auto at = [&](Matrix matrix, int64_t elementBytes = 2) {
      matrix.data =
          static_cast<std::byte *>(matrix.data) + (block.begin * matrix.pitch * elementBytes);
      return matrix;
    };
    const bool isBackward = kernel.traits.takesLastBlockFirst;
    const AttentionCall &given = call.forward;
    KernelCall launch = KernelCall(kernel, block.count, {})
                            .setFirstToken(block.begin)
                            .set(kernel.query, at(given.query))
                            .set(kernel.key, given.key)
                            .set(kernel.value, given.value)
                            .set(kernel.output, at(isBackward ? attended : given.output))
                            .set(kernel.stats, at(given.stats, 4))
                            .set(kernel.headDim, given.headDim)
                            .set(kernel.window, given.window)
                            .set(kernel.scale, given.scale)
                            .set(kernel.softCap, given.softCap);
    if (isBackward)
      launch.set(attentionGrad.outputGrad, at(call.outputGrad))
          .set(attentionGrad.queryGrad, at(call.queryGrad))
          .set(attentionGrad.keyGrad, at(call.keyGrad))
          .set(attentionGrad.valueGrad, at(call.valueGrad));
    return launch;
  }

  /// Prepares both, and returns what launches them.
  [[nodiscard]] std::function<void()> prepare(Rig &rig, int64_t tokens) const {
    return [there = rig.prepare(forward(tokens)), back = rig.prepare(backward(tokens))]() mutable {
      there();
      back();
    };
  }

  AttentionGradCall call;
  Matrix attended;
  plan::Launch gradientStep{attentionGrad};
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
  if (shape.headDim > 128 && !isHopper())
    GTEST_SKIP() << "cuDNN differentiates heads this large only on Hopper";
  std::vector<int32_t> lengths = {1, 130, 7};
  // More sequences than any launch takes, then some for each bucket.
  if (!shape.isStaged && shape.fillsEveryBucket) {
    lengths.insert(lengths.end(), 1100, 1);
    lengths.insert(lengths.end(), {64, 128, 2100, 2, 300});
  }
  const int64_t tokens = std::reduce(lengths.begin(), lengths.end());
  compare(
      shape.setting,
      [&](Rig &rig) {
        const Layer layer(rig, shape, tokens + 50);
        if (rig.isGpu && shape.isStaged) {
          rig.load(tokens);
          runStaged(rig, layer, rig.setLengths(lengths));
          return;
        }
        const Kernels &kernels = rig.load(tokens + 50);
        const auto launch = layer.prepare(rig, tokens);
        rig.plan.functions[0].variants = {
            {.maxTokens = tokens + 50, .steps = {{layer.gradientStep}}}};
        if (rig.isGpu && bestAttentionLayout() == AttentionLayout::Packed)
          EXPECT_NEAR(kernels.allocatedBytes(), plan::cudaExecutorBytes(rig.plan, 0), 256 << 10);
        rig.setLengths(lengths);
        launch();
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

/// cuDNN has other kernels for each of these, so each is a case of its own.
std::vector<Case> scoreForms() {
  std::vector<Case> cases{
      {.name = "CappedInEveryBucket", .softCap = 2},
      {.name = "NonCausalInEveryBucket", .isCausal = false},
      {.name = "CappedDeterministic",
       .isDeterministic = true,
       .softCap = 2,
       .fillsEveryBucket = false},
      {.name = "CappedUngrouped", .keyHeads = 4, .softCap = 2, .fillsEveryBucket = false}};
  const std::array forms{
      Case{.name = "Scaled", .scale = 0.05},
      Case{.name = "Capped", .softCap = 2},
      Case{.name = "CappedWindow", .window = 20, .scale = 0.15, .softCap = 2},
      Case{.name = "NonCausal", .isCausal = false},
      Case{.name = "NonCausalWindow", .window = 20, .isCausal = false},
      Case{.name = "NonCausalCappedWindow", .window = 20, .softCap = 2, .isCausal = false}};
  for (const Case &form : forms)
    for (const int64_t headDim : {64, 80, 128, 256})
      for (const bool isStaged : {false, true}) {
        Case &added = cases.emplace_back(form);
        added.name = concat(form.name, headDim, isStaged ? "Staged" : "Packed");
        added.headDim = headDim;
        added.isStaged = isStaged;
        added.fillsEveryBucket = false;
      }
  return cases;
}

INSTANTIATE_TEST_SUITE_P(Scores, AttentionTest, testing::ValuesIn(scoreForms()),
                         [](const testing::TestParamInfo<Case> &info) { return info.param.name; });

/// The GPU goes block by block, and the CPU takes the whole batch.
class BlockAttentionTest : public AttentionTest {
protected:
  void TearDown() override { unsetenv("TPO_ATTENTION_LAYOUT"); }
};

TEST_P(BlockAttentionTest, AddsUpToTheWholeBatch) {
  const Case &shape = GetParam();
  if (shape.isStaged || shape.isPortable)
    setenv("TPO_ATTENTION_LAYOUT", shape.isStaged ? "staged" : "portable", 1);
  std::vector<int32_t> lengths = {1, 130, 7, 700, 62};
  // Inside a sequence, three times inside the next long one, and at a boundary.
  std::vector<int64_t> cuts = {0, 50, 141, 142, 600, 838, 900};
  if (!shape.isStaged && shape.fillsEveryBucket) {
    lengths.insert(lengths.end(), 1100, 1);
    lengths.insert(lengths.end(), {2200, 5});
    cuts.insert(cuts.end(), {2040, 4190, 4205});
  }
  const int64_t tokens = cuts.back();
  compare(
      shape.setting,
      [&](Rig &rig) {
        const Layer layer(rig, shape, tokens + 50);
        const Kernels &kernels = rig.load(tokens + 50);
        std::vector<KernelCall> calls;
        for (size_t block = 1; block < cuts.size(); ++block) {
          const plan::Range rows{cuts[block - 1], cuts[block] - cuts[block - 1]};
          calls.insert(
              calls.begin() + static_cast<int64_t>(block) - 1,
              {layer.onBlock(blockAttention, rows), layer.onBlock(blockAttentionGrad, rows)});
        }
        if (!rig.isGpu)
          calls = {layer.forward(tokens), layer.backward(tokens)};
        rig.setLengths(lengths);
        rig.run(calls);
        if (rig.isGpu && (shape.isStaged || shape.isPortable))
          EXPECT_EQ(kernels.canReplayAttention(), !shape.isStaged && !shape.isDeterministic);
      },
      shape.isDeterministic ? Rerun::SameBits : Rerun::SameValues);
}

INSTANTIATE_TEST_SUITE_P(
    Gpu, BlockAttentionTest,
    testing::Values(
        Case{.name = "Grouped", .setting = {DType::BF16, 8}, .headDim = 128},
        Case{.name = "Window", .setting = {DType::F16, 0}, .keyHeads = 4, .window = 100},
        Case{.name = "ShortWindow", .window = 1, .fillsEveryBucket = false},
        Case{.name = "Deterministic", .isDeterministic = true, .fillsEveryBucket = false},
        Case{.name = "Capped", .softCap = 2, .fillsEveryBucket = false},
        Case{.name = "CappedWindow", .window = 20, .softCap = 2, .fillsEveryBucket = false},
        Case{.name = "Staged", .isStaged = true},
        Case{.name = "StagedCappedWindow", .window = 20, .isStaged = true, .softCap = 2},
        Case{.name = "Portable", .isPortable = true},
        Case{.name = "PortableWindow", .window = 20, .fillsEveryBucket = false, .isPortable = true},
        Case{.name = "PortableDeterministic",
             .isDeterministic = true,
             .fillsEveryBucket = false,
             .isPortable = true}),
    [](const testing::TestParamInfo<Case> &info) { return info.param.name; });

TEST_F(GpuTest, CapturedBlocksServeOtherBoundaries) {
  if (bestAttentionLayout() == AttentionLayout::Staged)
    GTEST_SKIP() << "cuDNN takes no packed sequences on this GPU";
  const auto calls = [](Rig &rig) {
    const Layer layer(rig, {.window = 150}, 500);
    Kernels &kernels = rig.load(500);
    const std::vector<int32_t> lengths = {1, 300, 199};
    if (!rig.isGpu) {
      rig.setLengths(lengths);
      rig.run({layer.forward(500)});
      return;
    }
    std::array blocks{rig.prepare(layer.onBlock(blockAttention, {0, 256})),
                      rig.prepare(layer.onBlock(blockAttention, {256, 244}))};
    kernels.boundSequences(100, 500);
    cudaGraph_t graph = nullptr;
    cudaGraphExec_t executable = nullptr;
    check(cudaStreamBeginCapture(rig.stream(), cudaStreamCaptureModeGlobal), "capture");
    // The second layer uses the first one's tables.
    for (int layers = 0; layers < 2; ++layers)
      for (KernelCall &block : blocks)
        block();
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

TEST_F(GpuTest, AttentionWithoutStatistics) {
  compare({}, [](Rig &rig) {
    Layer layer(rig, {}, 100);
    layer.call.forward.stats = {};
    rig.load(100);
    rig.setLengths({1, 99});
    rig.run({layer.forward(100)});
  });
}

TEST_F(GpuTest, AttentionForgetsABatchThatOverflowed) {
  compare(
      {},
      [](Rig &rig) {
        const Layer layer(rig, {}, 171);
        Layer overflowed(rig, {}, 512);
        overflowed.call.outputGrad = rig.output(512, overflowed.call.outputGrad.columns);
        rig.load(512);
        const auto overflow = overflowed.prepare(rig, 512);
        const auto launch = layer.prepare(rig, 171);
        rig.setLengths({512});
        overflow();
        rig.setLengths({170, 1});
        launch();
      },
      Rerun::SameValues);
}

TEST_F(GpuTest, CapturedAttentionServesOtherBoundaries) {
  if (bestAttentionLayout() != AttentionLayout::Packed)
    GTEST_SKIP() << "cuDNN takes no packed sequences on this GPU";
  const auto calls = [](Rig &rig) {
    const Layer layer(rig, {}, 500);
    Kernels &kernels = rig.load(500);
    const auto launch = layer.prepare(rig, 500);
    const std::vector<int32_t> lengths = {1, 300, 199};
    if (!rig.isGpu) {
      rig.setLengths(lengths);
      launch();
      return;
    }
    // These take two launches each, of which the second is empty for the last batch.
    kernels.boundSequences(100, 300);
    cudaGraph_t graph = nullptr;
    cudaGraphExec_t executable = nullptr;
    check(cudaStreamBeginCapture(rig.stream(), cudaStreamCaptureModeGlobal), "capture");
    launch();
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
  rig.load(128);
  EXPECT_THAT([&] { rig.prepare(layer.backward(1)); },
              testing::ThrowsMessage<Error>(testing::StartsWith(
                  "cuDNN cannot differentiate attention with 4 heads of size 264 on this GPU")));
}

} // namespace
} // namespace tpo::runtime::cuda
