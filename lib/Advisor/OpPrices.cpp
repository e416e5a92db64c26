#include "OpPrices.h"

#include "Rates.h"
#include "tpo/Simulator/StepCost.h"

#include "llvm/ADT/STLExtras.h"

#include <cmath>
#include <map>

namespace tpo::advisor {
namespace {

using Kind = OpWork::Kind;

constexpr plan::DType dtype = plan::DType::BF16;
/// A row kernel's backward reads the gradient as well as the inputs, and writes a gradient for
/// each.
constexpr double rowGradientTraffic = 1.7;
/// Bytes that unfused attention moves for each score, through two GEMMs, a softmax and a dropout.
constexpr PerPass scoreBytes{13, 19};

auto opsOf(llvm::ArrayRef<OpWork> work, Kind kind) {
  return llvm::make_filter_range(work, [kind](const OpWork &op) { return op.kind == kind; });
}

int64_t rowsOf(const OpWork &op, int64_t tokens) {
  return static_cast<int64_t>(std::ceil(op.rowsPerToken * tokens));
}

} // namespace

std::vector<LengthShare> attentionLengths(const Job &job) {
  if (job.lengths.empty() || job.packing == Packing::Padded)
    return {{job.sequenceTokens, 1}};
  constexpr double classesPerDoubling = 4;
  struct Sums {
    double tokens = 0;
    double squares = 0;
  };
  std::map<int64_t, Sums> classes;
  double allTokens = 0;
  for (const int64_t whole : job.lengths) {
    const auto length = static_cast<double>(std::min(whole, job.sequenceTokens));
    // A batch for decoding holds one token of each document, however long.
    const double tokens = job.mode == Mode::Decode ? 1 : length;
    Sums &sums = classes[std::llround(classesPerDoubling * std::log2(length))];
    sums.tokens += tokens;
    sums.squares += tokens * length;
    allTokens += tokens;
  }
  // A token's cost grows with its document's length, so this mean keeps each class's total.
  std::vector<LengthShare> lengths;
  for (const Sums &sums : llvm::make_second_range(classes))
    lengths.push_back({std::llround(sums.squares / sums.tokens), sums.tokens / allTokens});
  return lengths;
}

double realTokenShare(const Job &job) {
  if (job.lengths.empty() || job.packing == Packing::Packed || job.mode == Mode::Decode)
    return 1;
  double tokens = 0;
  for (const int64_t length : job.lengths)
    tokens += static_cast<double>(std::min(length, job.sequenceTokens));
  return tokens / static_cast<double>(job.lengths.size()) / job.sequenceTokens;
}

double cacheBytesPerToken(const Job &job, const OpWork &attention) {
  const std::optional<LatentSpec> &latent = job.model.latent;
  return elementBytes * (latent ? latent->kvRank + latent->rotaryDim
                                : attention.kvHeads * (attention.keyDim + attention.valueDim));
}

const OpWork &attentionOf(llvm::ArrayRef<OpWork> work) {
  return *llvm::find_if(work, [](const OpWork &op) { return op.kind == Kind::Attention; });
}

PerPass OpPrices::gemms() const {
  PerPass micros;
  for (const OpWork &op : opsOf(work, Kind::Gemm)) {
    const int64_t rows = rowsOf(op, tokens);
    // A grouped GEMM fills the GPU as one does, but reads the weights of every expert with a row.
    const double held = op.isExpert ? static_cast<double>(op.groups) / recipe.ep : 1;
    const double used = held * (1 - std::pow(1 - (1 / held), rows));
    const double weights = used * op.inputWidth * op.outputWidth;
    const double speed = op.isExpert ? job.stack.times.expertEfficiency : 1;
    const auto bound = [&](double whole, double bytesPerWeight) {
      return (held > 1 ? std::max(whole, rowKernelMicros(rates, weights * bytesPerWeight))
                       : whole) /
             speed;
    };
    micros.forward +=
        bound(gemmMicros(rates, dtype, rows, op.outputWidth, op.inputWidth), elementBytes);
    micros.backward +=
        bound(gemmMicros(rates, dtype, rows, op.inputWidth, op.outputWidth), elementBytes) +
        bound(weightGradMicros(rates, dtype, rows, op.outputWidth, op.inputWidth),
              2 * sizeof(float));
  }
  return micros;
}

PerPass OpPrices::rowKernels() const {
  PerPass micros;
  for (const OpWork &op : opsOf(work, Kind::Rows)) {
    const double bytes = elementBytes * rowsOf(op, tokens) * (op.inputWidth + op.outputWidth);
    micros.forward += rowKernelMicros(rates, bytes);
    micros.backward += rowKernelMicros(rates, rowGradientTraffic * bytes);
  }
  return micros;
}

PerPass OpPrices::fp8Casts() const {
  PerPass micros;
  if (recipe.precision != Precision::Fp8)
    return micros;
  for (const OpWork &op : opsOf(work, Kind::Gemm)) {
    const double bytesPerColumn = job.stack.times.fp8CastBytes * rowsOf(op, tokens);
    micros.forward += rowKernelMicros(rates, bytesPerColumn * op.inputWidth);
    micros.backward += rowKernelMicros(rates, bytesPerColumn * (op.inputWidth + op.outputWidth));
  }
  return micros;
}

PerPass OpPrices::attention(llvm::ArrayRef<LengthShare> lengths) const {
  const OpWork &op = attentionOf(work);
  const int64_t headColumns = op.keyDim + op.valueDim;
  const int64_t paddedColumns = llvm::alignTo(op.keyDim, job.stack.headMultiple) +
                                llvm::alignTo(op.valueDim, job.stack.headMultiple);
  // The ranks of a CP group divide the attention of whole sequences evenly.
  const int64_t allTokens = tokens * recipe.cp;
  const double ringSpeed =
      recipe.contextExchange == ContextExchange::Ring ? job.stack.times.ringEfficiency : 1;
  const double ownShare = (1 + ((recipe.cp - 1) / ringSpeed)) / recipe.cp / recipe.cp;
  PerPass micros;
  for (const auto &[length, share] : lengths) {
    if (job.mode == Mode::Decode) {
      const int64_t visible = op.window == 0 ? length : std::min(length, op.window);
      micros.forward +=
          share * rowKernelMicros(rates, cacheBytesPerToken(job, op) * visible * tokens);
      continue;
    }
    const AttentionWork shape{allTokens, std::min(length, allTokens), op.window,
                              op.heads * paddedColumns / 2, (op.heads + op.kvHeads) * headColumns};
    micros.forward += share * ownShare * attentionMicros(rates, dtype, shape);
    micros.backward += share * ownShare * attentionGradMicros(rates, dtype, shape);
    if (job.stack.attention == AttentionKernel::Unfused) {
      const double scores = static_cast<double>(op.heads) * tokens * shape.sequenceTokens;
      const double weight = share / job.stack.times.attentionEfficiency;
      micros.forward += weight * rowKernelMicros(rates, scores * scoreBytes.forward);
      micros.backward += weight * rowKernelMicros(rates, scores * scoreBytes.backward);
    }
  }
  return micros;
}

TransferCost OpPrices::tensorCollectives(bool ofExperts) const {
  const RankGroup ranks = tensorGroup(job, ofExperts ? expertTpOf(job, recipe) : recipe.tp);
  const bool isNarrowed = recipe.precision == Precision::Fp8 && !ofExperts;
  TransferCost cost;
  for (const auto &[kind, operation] : {std::pair(Kind::AllGather, network::Op::AllGather),
                                        std::pair(Kind::ReduceScatter, network::Op::ReduceScatter),
                                        std::pair(Kind::AllReduce, network::Op::AllReduce)})
    for (const OpWork &op : opsOf(work, kind))
      if (op.isExpert == ofExperts)
        cost.add(ranks.price(operation, elementBytes * rowsOf(op, tokens) * op.inputWidth),
                 isNarrowed && kind != Kind::AllReduce ? fp8TpTrafficShare : 1);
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
  const OpWork &op = attentionOf(work);
  const RankGroup ranks = contextGroup(job, recipe);
  const double bytesPerHead = elementBytes * tokens * (op.keyDim + op.valueDim);
  if (recipe.contextExchange == ContextExchange::Ring)
    return ranks.price(network::Op::AllGather, bytesPerHead * op.kvHeads * recipe.cp);
  // Queries and results each take an all-to-all, and so do keys and values.
  TransferCost cost;
  for (const int64_t heads : {op.heads, std::max(op.kvHeads, recipe.cp)})
    cost.add(ranks.price(network::Op::AllToAll, bytesPerHead * heads / 2), 2);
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
