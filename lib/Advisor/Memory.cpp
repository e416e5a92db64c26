#include "Memory.h"

#include "Pipeline.h"
#include "Rates.h"
#include "Stages.h"

#include "llvm/ADT/STLExtras.h"

namespace tpo::advisor {
namespace {

using Kind = OpWork::Kind;

constexpr double f32Bytes = 4;
/// Adam's two moments.
constexpr double momentBytes = 2 * f32Bytes;
/// Unfused attention keeps each score's softmax, its dropout's result and that dropout's mask.
constexpr double savedScoreBytes = 5;
/// FSDP gathers the next layer while one runs.
constexpr double gatheredLayers = 2;

/// For one micro-batch.
struct LayerBytes {
  /// From its forward to its backward.
  double saved = 0;
  /// Beyond that, while it runs.
  double working = 0;
  double kvCache = 0;
};

class MemoryModel {
public:
  MemoryModel(LayerCosts &costs, const Recipe &recipe)
      : job(costs.job), stack(job.stack.memory), recipe(recipe), stages(costs, recipe),
        tokens(static_cast<double>(microBatchTokens(job, recipe))),
        hiddenBytes(elementBytes * tokens * job.model.hiddenSize) {
    for (const LayerSpec &kind : costs.kinds)
      layers.push_back(bytesOf(costs.model.workOf(kind, recipe)));
  }

  [[nodiscard]] MemoryBreakdown ofStage(int64_t index) const {
    const Stage &stage = stages.stages[index];
    MemoryBreakdown memory = job.mode == Mode::Train ? trainingState(stage) : inferenceState(stage);
    double saved = 0;
    double working = 0;
    for (const auto &[count, bytes] : llvm::zip_equal(stage.layers, layers)) {
      saved += count * bytes.saved;
      working = std::max(working, count > 0 ? bytes.working : 0);
    }
    const int64_t inFlight =
        chunksInFlight(recipe.pp, recipe.vpp, index, microBatchCount(job, recipe));
    memory.activationBytes = (saved * inFlight / recipe.vpp) + working;
    if (index == recipe.pp - 1)
      memory.logitBytes =
          (job.mode == Mode::Train ? tokens * stack.logitBytes : recipe.microBatch * elementBytes) *
          job.model.vocabSize / recipe.tp;
    if (recipe.overlap != Overlap::Off && recipe.tp > 1)
      memory.communicationBytes +=
          job.stack.costsOf(methodOf(recipe.overlap)).buffers * hiddenBytes;
    return memory;
  }

private:
  [[nodiscard]] LayerBytes bytesOf(llvm::ArrayRef<OpWork> work) const {
    const OpWork &attention = attentionOf(work);
    const double inputBytes = hiddenBytes / (recipe.isSequenceParallel ? recipe.tp : 1);
    double all = 0;
    double kept = 0;
    double gemmResults = 0;
    double lastResult = 0;
    for (const OpWork &op : work) {
      const double rows = tokens * op.rowsPerToken;
      const bool isFp8 = op.kind == Kind::Gemm && recipe.precision == Precision::Fp8;
      const bool isRegathered = op.readsGathered && stack.regathers && !op.isExpert;
      all += rows * op.savedWidth * elementBytes;
      kept += rows * op.savedWidth * (isFp8 ? 1 : elementBytes) / (isRegathered ? recipe.tp : 1);
      if (op.kind == Kind::Gemm)
        gemmResults += lastResult =
            rows * op.outputWidth * elementBytes / (op.readsGathered ? 1 : recipe.tp);
    }
    if (job.mode != Mode::Train) {
      const int64_t cached = attention.window == 0 ? job.sequenceTokens
                                                   : std::min(job.sequenceTokens, attention.window);
      return {0, all, cacheBytesPerToken(job, attention) * cached * recipe.microBatch / recipe.cp};
    }

    const double attended = tokens * attention.heads * attention.valueDim * elementBytes;
    // Attention's result is kept by heads as well as by tokens.
    if (recipe.cp > 1 && recipe.contextExchange == ContextExchange::AllToAll)
      kept += attended;
    // Each of the two residual dropouts keeps a byte for each element.
    if (job.model.dropout.residual > 0)
      kept += inputBytes;
    const double scores = job.stack.attention == AttentionKernel::Unfused
                              ? savedScoreBytes * tokens * attention.heads * job.sequenceTokens
                              : 0;
    const double working = stack.workingSet * all;
    if (recipe.recompute == Recompute::None)
      return {kept + scores, working};
    if (recipe.recompute == Recompute::Full)
      return {inputBytes, kept + scores + working};
    if (job.stack.selective == SelectivePolicy::Attention)
      return {kept, scores + working};
    return {inputBytes + attended + ((gemmResults - lastResult) / 2), kept + scores + working};
  }

  [[nodiscard]] MemoryBreakdown inferenceState(const Stage &stage) const {
    const double bytesEach = weightBytesOf(recipe);
    MemoryBreakdown memory{.weightBytes =
                               (stage.endParameters * elementBytes) +
                               ((stage.parameters.total() - stage.endParameters) * bytesEach)};
    for (const auto &[count, bytes] : llvm::zip_equal(stage.layers, layers))
      memory.kvCacheBytes += bytes.kvCache * count * microBatchCount(job, recipe);
    return memory;
  }

  [[nodiscard]] MemoryBreakdown trainingState(const Stage &stage) const {
    const double whole = stage.parameters.total();
    const double shard =
        recipe.sharding == Sharding::None ? whole : shardOf(job, recipe, stage.parameters);
    const double held = reshardsWeights(recipe) ? shard : whole;
    // In FP8, a weight and its transpose take as much as the weight does in 16 bits.
    MemoryBreakdown memory{.weightBytes = held * elementBytes,
                           .gradientBytes = held * gradientBytesOf(recipe),
                           .optimizerBytes = shard * (f32Bytes + momentBytes)};
    if (stack.castsWeights && reshardsWeights(recipe))
      memory = {shard * f32Bytes, shard * f32Bytes, shard * momentBytes};

    double widestDense = 0;
    double widestLayer = 0;
    for (const auto &[count, parameters] : llvm::zip_equal(stage.layers, stages.layerParameters)) {
      widestDense = std::max(widestDense, count > 0 ? parameters.dense : 0);
      widestLayer = std::max(widestLayer, count > 0 ? parameters.total() : 0);
    }
    if (stack.keepsPlaceholders)
      memory.gradientBytes +=
          elementBytes *
          (widestDense + (&stage == &stages.stages.back() ? stages.tableParameters : 0));
    if (reshardsWeights(recipe) && shard < whole)
      memory.communicationBytes =
          elementBytes * (stage.endParameters + (gatheredLayers * widestLayer));
    return memory;
  }

  const Job &job;
  const StackMemory &stack;
  const Recipe &recipe;
  Stages stages;
  double tokens;
  double hiddenBytes;
  llvm::SmallVector<LayerBytes, 4> layers;
};

} // namespace

MemoryBreakdown peakMemory(LayerCosts &costs, const Recipe &recipe) {
  const MemoryModel model(costs, recipe);
  MemoryBreakdown fullest;
  for (int64_t stage = 0; stage < recipe.pp; ++stage)
    if (const MemoryBreakdown memory = model.ofStage(stage);
        memory.totalBytes() > fullest.totalBytes())
      fullest = memory;
  return fullest;
}

} // namespace tpo::advisor
