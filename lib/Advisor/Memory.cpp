#include "Memory.h"

#include "Advisor/Costs/Pipeline.h"
#include "Stages.h"

#include "llvm/ADT/STLExtras.h"

#include <cmath>
#include <numeric>

namespace tpo::advisor {
namespace {

using Kind = OpWork::Kind;

constexpr double f32Bytes = 4;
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
  /// Of what is saved, the inputs of offloaded modules.
  double offloaded = 0;
};

/// `previous` is the last GEMM or attention before the op, if there is one.
bool isOffloaded(const OffloadedModules &modules, const LayerOp &op, const LayerOp *previous) {
  if (op.part == LayerOp::Part::Norm)
    return op.isInAttention ? modules.attentionNorm : modules.mlpNorm;
  if (op.kind == Kind::Attention)
    return modules.coreAttention;
  if (op.kind != Kind::Gemm)
    return modules.expertActivation && op.part == LayerOp::Part::RoutedExperts &&
           op.name == "activate";
  if (op.isInAttention)
    return previous != nullptr && previous->kind == Kind::Attention ? modules.attentionOutput
                                                                    : modules.attentionInput;
  return modules.expertInput && op.part == LayerOp::Part::RoutedExperts &&
         (previous == nullptr || previous->part != op.part);
}

class MemoryModel {
public:
  MemoryModel(LayerCosts &costs, const Recipe &recipe)
      : job(costs.job), stack(job.stack.memory), recipe(recipe), stages(costs, recipe),
        tokens(static_cast<double>(microBatchTokens(job, recipe))),
        hiddenBytes(elementBytes * tokens * job.model.hiddenSize) {
    for (const LayerSpec &kind : costs.kinds) {
      const llvm::ArrayRef<LayerOp> work = costs.model.workOf(kind, recipe);
      const auto withOffload = [&](Recompute recompute) {
        LayerBytes bytes = bytesOf(work, recompute);
        bytes.offloaded = std::min(bytes.saved, offloadedBytes(work, recompute));
        return bytes;
      };
      layers.push_back(withOffload(recipe.recompute));
      sparedLayers.push_back(recipe.recomputedLayers ? withOffload(Recompute::None) : LayerBytes());
    }
    if (recipe.offloadsActivations())
      for (const LayerCounts &chunk : stages.chunks)
        offloadedByChunk.push_back(offloadedIn(chunk));
  }

  /// Empty if nothing is offloaded.
  std::vector<double> offloadedByChunk;

  [[nodiscard]] MemoryBreakdown ofStage(int64_t index) const {
    const Stage &stage = stages.stages[index];
    MemoryBreakdown memory = job.mode == Mode::Train ? trainingState(stage) : inferenceState(stage);
    double saved = sumOver(stage.layers, &LayerBytes::saved);
    double working = 0;
    double returning = 0;
    for (const auto &[count, bytes] : llvm::zip_equal(stage.layers.all, layers))
      if (count > 0) {
        working = std::max(working, bytes.working);
        returning = std::max(returning, recipe.offloadedLayers > 0 ? bytes.saved : bytes.offloaded);
      }
    double offloaded = 0;
    for (int64_t chunk = index; chunk < std::ssize(offloadedByChunk); chunk += recipe.pp)
      offloaded += offloadedByChunk[chunk];
    saved -= offloaded;
    // One layer's inputs are on their way back while another's backward runs.
    working += std::min(returning, offloaded / static_cast<double>(recipe.vpp));
    const int64_t inFlight = scheduleOf(recipe).chunksInFlight(index, microBatchCount(job, recipe));
    memory.activationBytes = (saved * inFlight / recipe.vpp) + working;
    if (index == recipe.pp - 1)
      memory.logitBytes =
          (job.mode == Mode::Train ? tokens * stack.logitBytes : recipe.microBatch * elementBytes) *
          (1 + recipe.predictionLayers) * job.model.vocabSize / recipe.tp;
    const auto communicators = llvm::count_if(
        std::array{recipe.tp, recipe.cp, recipe.ep, recipe.pp, dataParallelRanks(job, recipe)},
        [](int64_t ranks) { return ranks > 1; });
    memory.outsideBytes = static_cast<double>(job.cluster.memoryBytes - job.cluster.usableBytes()) +
                          (static_cast<double>(communicators) * stack.communicatorBytes);
    if (recipe.overlap != Overlap::Off && recipe.tp > 1)
      memory.communicationBytes +=
          job.stack.costsOf(methodOf(recipe.overlap)).buffers * hiddenBytes;
    return memory;
  }

private:
  [[nodiscard]] double sumOver(const LayerCounts &counts, double LayerBytes::*kind) const {
    double sum = 0;
    for (const auto &[count, spared, bytes, sparedBytes] :
         llvm::zip_equal(counts.all, counts.spared, layers, sparedLayers))
      sum += ((count - spared) * bytes.*kind) + (spared * sparedBytes.*kind);
    return sum;
  }

  [[nodiscard]] double offloadedIn(const LayerCounts &chunk) const {
    const int64_t depth = std::reduce(chunk.all.begin(), chunk.all.end());
    if (depth == 0)
      return 0;
    const double whole = static_cast<double>(std::min(recipe.offloadedLayers, depth)) / depth;
    return std::lerp(sumOver(chunk, &LayerBytes::offloaded), sumOver(chunk, &LayerBytes::saved),
                     whole);
  }

  /// What the backward needs of an op's inputs.
  [[nodiscard]] double keptBytes(const LayerOp &op) const {
    const double elements = tokens * op.rowsPerToken * op.savedWidth;
    if (op.kind != Kind::Gemm)
      return elements * elementBytes;
    // Only a weight's gradient reads the input, and an adapter reads it in 16 bits.
    if (recipe.lora && !isAdapted(recipe, op))
      return 0;
    const bool isWide = recipe.lora || staysWide(job, recipe, op);
    const bool isRegathered = op.readsGathered && stack.regathers && !op.isExpert;
    return elements * (isWide ? elementBytes : operandBytesOf(recipe)) /
           (isRegathered ? recipe.tp : 1);
  }

  /// Of those bytes, what a recomputed module makes again.
  [[nodiscard]] double remadeBytes(llvm::ArrayRef<LayerOp> work) const {
    double bytes = 0;
    bool isInputRemade = false;
    for (const LayerOp &op : work) {
      if (op.isCollective())
        continue;
      bytes += isInputRemade ? keptBytes(op) : 0;
      isInputRemade = isRecomputed(recipe.recomputedModules, op);
    }
    return bytes;
  }

  /// What is recomputed is never saved, and so never leaves.
  [[nodiscard]] double offloadedBytes(llvm::ArrayRef<LayerOp> work, Recompute recompute) const {
    if (recompute == Recompute::Full || !recipe.offloadsActivations())
      return 0;
    double bytes = 0;
    bool isInputRemade = false;
    const LayerOp *previous = nullptr;
    for (const LayerOp &op : work) {
      if (op.isCollective())
        continue;
      if (!isInputRemade && isOffloaded(recipe.offloadedModules, op, previous))
        bytes += keptBytes(op);
      isInputRemade =
          recompute == Recompute::Selective && isRecomputed(recipe.recomputedModules, op);
      previous = op.kind == Kind::Rows ? previous : &op;
    }
    return bytes;
  }

  [[nodiscard]] LayerBytes bytesOf(llvm::ArrayRef<LayerOp> work, Recompute recompute) const {
    const double inputBytes = hiddenBytes / (recipe.isSequenceParallel ? recipe.tp : 1);
    double all = 0;
    double kept = 0;
    double gemmResults = 0;
    double lastResult = 0;
    for (const LayerOp &op : work) {
      const double rows = tokens * op.rowsPerToken;
      all += rows * op.savedWidth * elementBytes;
      kept += keptBytes(op);
      if (op.kind == Kind::Gemm)
        gemmResults += lastResult =
            rows * op.outputWidth * elementBytes / (op.readsGathered ? 1 : recipe.tp);
    }
    double cache = 0;
    double attended = 0;
    double scores = 0;
    for (const LayerOp &op : opsOf(work, Kind::Attention)) {
      cache += cacheBytes(job, op, job.sequenceTokens) * recipe.microBatch / recipe.cp;
      attended += tokens * op.heads * op.valueDim * elementBytes;
      if (hasUnfusedAttention(job, recipe) && op.reach != LayerOp::Reach::State)
        scores += tokens * op.heads * job.sequenceTokens;
    }
    // In inference, the scores and their softmax are alive together.
    if (job.mode != Mode::Train)
      return {0, all + (2 * elementBytes * scores), cache};
    scores *= savedScoreBytes;

    // Attention's result is kept by heads as well as by tokens.
    if (recipe.cp > 1 && recipe.contextExchange == ContextExchange::AllToAll)
      kept += attended;
    // Each of the two residual dropouts keeps a byte for each element.
    if (job.model.dropout.residual > 0)
      kept += inputBytes;
    const double working = stack.workingSet * all;
    if (recompute == Recompute::None)
      return {kept + scores, working};
    if (recompute == Recompute::Full)
      return {inputBytes, kept + scores + working};
    if (job.stack.selective == SelectivePolicy::AlternateGemms)
      return {inputBytes + attended + ((gemmResults - lastResult) / 2), kept + scores + working};
    const double remade = remadeBytes(work) + (recipe.recomputedModules.coreAttention ? scores : 0);
    return {kept + scores - remade, remade + working};
  }

  [[nodiscard]] MemoryBreakdown inferenceState(const Stage &stage) const {
    MemoryBreakdown memory{.weightBytes = stage.weights.bytes};
    for (const auto &[count, bytes] : llvm::zip_equal(stage.layers.all, layers))
      memory.kvCacheBytes += bytes.kvCache * count * microBatchCount(job, recipe);
    return memory;
  }

  [[nodiscard]] MemoryBreakdown trainingState(const Stage &stage) const {
    const Weights &weights = stage.weights;
    const bool reshards = reshardsWeights(recipe);
    const double heldShare = reshards ? shardOf(job, recipe, weights.all) / weights.all.total() : 1;
    const double updated = recipe.sharding == Sharding::None
                               ? weights.trained.total()
                               : shardOf(job, recipe, weights.trained);
    const double momentBytes = 2 * (recipe.hasF32Moments ? f32Bytes : elementBytes);
    MemoryBreakdown memory{.weightBytes = heldShare * weights.bytes,
                           .gradientBytes = (reshards ? updated : weights.trained.total()) *
                                            gradientBytesOf(recipe),
                           .optimizerBytes = updated * (f32Bytes + momentBytes)};
    if (stack.castsWeights && reshards)
      memory = {memory.weightBytes + (updated * (f32Bytes - elementBytes)), updated * f32Bytes,
                updated * momentBytes};
    memory.optimizerBytes *= 1 - recipe.optimizerOffload;

    double widestDense = 0;
    double widestLayer = 0;
    for (const auto &[count, layer] : llvm::zip_equal(stage.layers.all, stages.layerWeights)) {
      widestDense = std::max(widestDense, count > 0 ? layer.trained.dense : 0);
      widestLayer = std::max(widestLayer, count > 0 ? layer.all.total() : 0);
    }
    if (stack.keepsPlaceholders) {
      const bool trainsHead = &stage == &stages.stages.back() && !recipe.lora;
      memory.gradientBytes +=
          elementBytes * (widestDense + (trainsHead ? stages.tableParameters : 0));
    }
    if (heldShare < 1)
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
  llvm::SmallVector<LayerBytes, 4> sparedLayers;
};

} // namespace

std::vector<double> offloadedBytesByChunk(LayerCosts &costs, const Recipe &recipe) {
  return MemoryModel(costs, recipe).offloadedByChunk;
}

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
