#include "OpPrices.h"

#include "tpo/Simulator/StepCost.h"

#include <cmath>

namespace tpo::advisor {
namespace {

using Kind = OpWork::Kind;
using Reach = LayerOp::Reach;

constexpr plan::DType dtype = plan::DType::BF16;
/// A row kernel's backward reads the gradient as well as the inputs, and writes a gradient for
/// each.
constexpr double rowGradientTraffic = 1.7;
/// Bytes that unfused attention moves for each score, through two GEMMs, a softmax and a dropout.
constexpr PerPass scoreBytes{13, 19};
/// A recurrence is trained in chunks of this many tokens, with attention inside each.
constexpr double scanChunkTokens = 64;
/// Its backward finds the chunks' states again, and then their gradients.
constexpr double scanGradientRatio = 2.5;

double streamMicros(const Cluster &cluster, double bytes) {
  return network::microsToMove(bytes,
                               cluster.memoryGigabytesPerSecond * cluster.kernel.memoryEfficiency);
}

/// What it adds to a GEMM to read and write the gradients of so many weights.
double accumulationMicros(const Job &job, const Recipe &recipe, double weights) {
  return job.stack.times.accumulationExposure *
         streamMicros(job.cluster, 2 * gradientBytesOf(recipe) * weights);
}

int64_t rowsOf(const OpWork &op, int64_t tokens) {
  return static_cast<int64_t>(std::ceil(op.rowsPerToken * tokens));
}

} // namespace

double cacheBytes(const Job &job, const LayerOp &attention, int64_t length) {
  if (attention.reach == Reach::State)
    return static_cast<double>(sizeof(float)) * attention.heads * attention.keyDim *
           attention.valueDim;
  const std::optional<LatentSpec> &latent = job.model.latent;
  const int64_t width = latent && attention.reach != Reach::Index
                            ? latent->kvRank + latent->rotaryDim
                            : attention.kvHeads * (attention.keyDim + attention.valueDim);
  const bool keepsAll = attention.window == 0 || attention.reach == Reach::Chosen;
  return elementBytes * width * (keepsAll ? length : std::min(length, attention.window));
}

double accumulationSaving(const Job &job, const Recipe &recipe, double weights) {
  if (job.mode != Mode::Train)
    return 0;
  return streamMicros(job.cluster, 2 * sizeof(float) * weights) -
         accumulationMicros(job, recipe, weights);
}

bool staysWide(const Job &job, const Recipe &recipe, const LayerOp &gemm) {
  return gemm.part == LayerOp::Part::Router || (gemm.isInAttention && !recipe.hasNarrowGemms() &&
                                                !quantizationOf(job, recipe).coversAttention);
}

bool isAdapted(const Recipe &recipe, const LayerOp &gemm) {
  return recipe.lora && gemm.part != LayerOp::Part::Router &&
         (gemm.isInAttention ? recipe.lora->adaptsAttention : recipe.lora->adaptsMlp);
}

bool isRecomputed(const RecomputedModules &modules, const LayerOp &op) {
  switch (op.part) {
  case LayerOp::Part::Other:
    return false;
  case LayerOp::Part::Norm:
    return modules.norms;
  case LayerOp::Part::LatentUp:
    return modules.latentUpProjections;
  case LayerOp::Part::DenseMlp:
    return modules.denseMlp;
  case LayerOp::Part::Router:
    return modules.expertLayer;
  case LayerOp::Part::RoutedExperts:
    return modules.expertLayer || (modules.expertActivation && op.name == "activate");
  case LayerOp::Part::SharedExperts:
    return modules.expertLayer || modules.sharedExperts;
  }
  llvm_unreachable("unknown part of a layer");
}

PerPass OpPrices::gemms() const {
  PerPass micros;
  for (const LayerOp &op : opsOf(work, Kind::Gemm)) {
    const Cluster &own = staysWide(job, recipe, op) ? rates : narrowRates;
    const int64_t rows = rowsOf(op, tokens);
    // A grouped GEMM fills the GPU as one does, but reads the weights of every expert with a row.
    const double held = op.isExpert ? static_cast<double>(op.groups) / recipe.ep : 1;
    const double used = held * (1 - std::pow(1 - (1 / held), rows));
    const double weights = used * op.inputWidth * op.outputWidth;
    const double speed = op.isExpert ? job.stack.times.expertEfficiency : 1;
    const double leastMicros = held > 1 ? rowKernelMicros(own, weights * elementBytes) : 0;
    const auto product = [&](int64_t columns, int64_t depth) {
      const double slowdown = slowdownOf(own, 2.0 * rows * columns * depth);
      return std::max(slowdown * gemmMicros(own, dtype, rows, columns, depth), leastMicros) / speed;
    };
    micros.forward += product(op.outputWidth, op.inputWidth);
    micros.backward += product(op.inputWidth, op.outputWidth);
    // Each expert's gradient is a product over its own rows alone.
    if (!recipe.lora)
      micros.backward += (gemmMicros(own, dtype, op.outputWidth * std::llround(held), op.inputWidth,
                                     std::llround(std::ceil(rows / held))) /
                          speed) +
                         accumulationMicros(job, recipe, weights);
    if (isAdapted(recipe, op)) {
      const PerPass more = adapter(op);
      micros.forward += more.forward;
      micros.backward += more.backward;
    }
  }
  return micros;
}

/// Its GEMMs are so thin that memory bounds them. Forward, it reads the input, writes a result and
/// adds that to the layer's. Backward, each matrix has two gradients, and the input's is added.
PerPass OpPrices::adapter(const LayerOp &gemm) const {
  const int64_t rows = rowsOf(gemm, tokens);
  const int64_t rank = recipe.lora->rank;
  const auto sum = [&](int64_t width) {
    return rowKernelMicros(rates, 3 * elementBytes * rows * width);
  };
  const double thin = gemmMicros(rates, dtype, rows, rank, gemm.inputWidth) +
                      gemmMicros(rates, dtype, rows, gemm.outputWidth, rank);
  return {thin + sum(gemm.outputWidth), (2 * thin) + sum(gemm.inputWidth)};
}

PerPass OpPrices::rowKernels(bool ofRouting) const {
  PerPass micros;
  for (const OpWork &op : opsOf(work, Kind::Rows)) {
    if (op.name.ends_with("permute") != ofRouting)
      continue;
    const double bytes = elementBytes * rowsOf(op, tokens) * (op.inputWidth + op.outputWidth);
    micros.forward += rowKernelMicros(rates, bytes);
    micros.backward += rowKernelMicros(rates, rowGradientTraffic * bytes);
  }
  return micros;
}

PerPass OpPrices::fp8Casts() const {
  PerPass micros;
  if (!kernels.fp8)
    return micros;
  const Fp8Costs &costs = job.stack.costsOf(*kernels.fp8);
  const double bytes = job.stack.times.fp8CastBytes + costs.extraCastBytes;
  const double shards = costs.gathersFp8 ? static_cast<double>(recipe.tp) : 1;
  for (const LayerOp &op : opsOf(work, Kind::Gemm)) {
    if (staysWide(job, recipe, op))
      continue;
    // What is gathered in FP8 is cast before that, one shard on each rank.
    const bool isScattered =
        &op != &work.back() && (&op)[1].kind == Kind::ReduceScatter && !op.isExpert;
    const double inputs = op.inputWidth / (op.readsGathered ? shards : 1);
    const double gradients = op.outputWidth / (isScattered ? shards : 1);
    const double bytesPerColumn = bytes * rowsOf(op, tokens);
    micros.forward += rowKernelMicros(rates, bytesPerColumn * inputs);
    // Only a weight's gradient needs the input again, transposed.
    micros.backward +=
        rowKernelMicros(rates, bytesPerColumn * (gradients + (recipe.lora ? 0 : op.inputWidth)));
  }
  return micros;
}

PerPass OpPrices::attention(llvm::ArrayRef<LengthShare> lengths) const {
  PerPass micros;
  for (const LayerOp &op : opsOf(work, Kind::Attention))
    for (const auto &[length, share] : lengths) {
      const PerPass each = op.reach == Reach::State ? recurrence(op) : softmaxAttention(op, length);
      micros.forward += share * each.forward;
      micros.backward += share * each.backward;
    }
  return micros;
}

PerPass OpPrices::softmaxAttention(const LayerOp &op, int64_t length) const {
  if (job.mode == Mode::Decode) {
    const int64_t visible = op.window == 0 ? length : std::min(length, op.window);
    return {rowKernelMicros(rates, cacheBytes(job, op, visible) * tokens)};
  }
  const int64_t paddedColumns = llvm::alignTo(op.keyDim, job.stack.headMultiple) +
                                llvm::alignTo(op.valueDim, job.stack.headMultiple);
  // The ranks of a CP group divide the attention of whole sequences evenly.
  const int64_t allTokens = tokens * recipe.cp;
  const double ringSpeed = usesRing() ? job.stack.times.ringEfficiency : 1;
  const double ownShare = (1 + ((recipe.cp - 1) / ringSpeed)) / recipe.cp / recipe.cp;
  const int64_t longest = op.reach == Reach::Chunk ? std::min(op.window, allTokens) : allTokens;
  // In training, the fitted efficiency stands for the thread blocks too.
  const int64_t headDim = job.mode == Mode::Train ? 0 : paddedColumns / 2;
  const AttentionWork shape{allTokens,
                            std::min(length, longest),
                            op.window,
                            op.heads * paddedColumns / 2,
                            (op.heads + op.kvHeads) * (op.keyDim + op.valueDim),
                            /*isCausal=*/true,
                            headDim};
  PerPass micros{ownShare * attentionMicros(rates, dtype, shape),
                 ownShare * attentionGradMicros(rates, dtype, shape) /
                     job.stack.times.attentionBackwardEfficiency};
  if (kernels.hasUnfusedAttention) {
    const double scores = static_cast<double>(op.heads) * tokens * shape.sequenceTokens;
    const double speed = job.stack.times.attentionEfficiency;
    micros.forward += rowKernelMicros(rates, scores * scoreBytes.forward) / speed;
    micros.backward += rowKernelMicros(rates, scores * scoreBytes.backward) / speed;
  }
  return micros;
}

PerPass OpPrices::recurrence(const LayerOp &op) const {
  // In decoding, each sequence's state is read and written.
  if (job.mode == Mode::Decode)
    return {rowKernelMicros(rates, 2 * cacheBytes(job, op, 1) * tokens)};
  const auto state = static_cast<double>(op.heads * op.keyDim * op.valueDim);
  const double bytes =
      elementBytes * tokens * (op.inputWidth + op.outputWidth + (2 * state / scanChunkTokens));
  // A token attends within its chunk, reads the state that the chunk starts from, and adds to it.
  const double flops =
      2.0 * tokens * ((scanChunkTokens * op.heads * (op.keyDim + op.valueDim)) + (2 * state));
  const double micros = std::max(rowKernelMicros(rates, job.stack.times.recurrenceTraffic * bytes),
                                 flops / (rates.gemm.teraflops * rates.attention.efficiency * 1e6));
  return {micros, scanGradientRatio * micros};
}

TransferCost OpPrices::tensorCollectives(bool ofExperts) const {
  const RankGroup ranks = tensorGroup(job, ofExperts ? expertTpOf(job, recipe) : recipe.tp);
  const double share = ofExperts ? 1 : tpTrafficShare(job.stack, kernels);
  TransferCost cost;
  for (const auto &[kind, operation] : {std::pair(Kind::AllGather, network::Op::AllGather),
                                        std::pair(Kind::ReduceScatter, network::Op::ReduceScatter),
                                        std::pair(Kind::AllReduce, network::Op::AllReduce)})
    for (const OpWork &op : opsOf(work, kind))
      if (op.isExpert == ofExperts)
        cost.add(ranks.price(operation, elementBytes * rowsOf(op, tokens) * op.inputWidth),
                 kind == Kind::AllReduce ? 1 : share);
  return cost;
}

TransferCost OpPrices::expertExchange() const {
  TransferCost cost;
  const RankGroup ranks = expertGroup(job, recipe);
  for (const OpWork &op : opsOf(work, Kind::AllToAll)) {
    const ExpertsSpec &experts = *job.model.experts;
    const double bytes = elementBytes * rowsOf(op, tokens) * op.inputWidth;
    // Within a node, frameworks call NCCL's all-to-all; across nodes, they forward as DeepEP does.
    const int64_t nodeLimit =
        llvm::divideCeilSigned(ranks.group.nodes * experts.groupsPerToken, experts.groups);
    cost.add(ranks.group.nodes == 1 ? ranks.price(network::Op::AllToAll, bytes)
                                    : ranks.price(network::Op::Dispatch, bytes / experts.perToken,
                                                  {experts.count, experts.perToken, nodeLimit}));
  }
  return cost;
}

TransferCost OpPrices::contextExchange() const {
  const RankGroup ranks = contextGroup(job, recipe);
  TransferCost cost;
  for (const LayerOp &op : opsOf(work, Kind::Attention)) {
    const double bytesPerHead = elementBytes * tokens * (op.keyDim + op.valueDim);
    if (usesRing()) {
      cost.add(ranks.price(network::Op::AllGather, bytesPerHead * op.kvHeads * recipe.cp));
      continue;
    }
    // Queries and results each take an all-to-all, and so do keys and values.
    for (const int64_t heads : {op.heads, std::max(op.kvHeads, recipe.cp)})
      cost.add(ranks.price(network::Op::AllToAll, bytesPerHead * heads / 2), 2);
  }
  return cost;
}

double OpPrices::lastGemmShare() const {
  double last = 0;
  double all = 0;
  for (const OpWork &op : opsOf(work, Kind::Gemm))
    all += last = op.rowsPerToken * op.inputWidth * op.outputWidth;
  return last / all;
}

} // namespace tpo::advisor
