// Hands a layer's ops to the simulator's prices for kernels, and to the network model. That covers
// what no plan holds: experts, adapters, narrow weights, and attention over the job's real lengths.
#pragma once

#include "Lengths.h"
#include "Links.h"
#include "Rates.h"
#include "tpo/Advisor/LayerWork.h"

#include "llvm/ADT/STLExtras.h"

namespace tpo::advisor {

constexpr double elementBytes = 2;

inline double gradientBytesOf(const Recipe &recipe) { return recipe.hasF32Gradients ? 4 : 2; }

inline auto opsOf(llvm::ArrayRef<LayerOp> work, OpWork::Kind kind) {
  return llvm::make_filter_range(work, [kind](const OpWork &op) { return op.kind == kind; });
}

/// What one sequence of `length` tokens keeps for an attention between steps, on one rank.
double cacheBytes(const Job &job, const LayerOp &attention, int64_t length);

/// A plan waits while it adds each weight's gradient to an f32 total. This is how much sooner the
/// job is done with so many weights.
double accumulationSaving(const Job &job, const Recipe &recipe, double weights);

/// Whether a GEMM stays in 16 bits where the others are in FP8, or quantized.
bool staysWide(const Job &job, const Recipe &recipe, const LayerOp &gemm);

/// Whether LoRA puts an adapter beside a GEMM.
bool isAdapted(const Recipe &recipe, const LayerOp &gemm);

/// Whether selective recompute runs the op again. Attention itself is not among these.
bool isRecomputed(const RecomputedModules &modules, const LayerOp &op);

struct PerPass {
  double forward = 0;
  double backward = 0;
};

/// Prices `work` for `tokens` rows. Where a result is for one pass, the other's is the same.
struct OpPrices {
  const Job &job;
  const Recipe &recipe;
  const LayerSpec &layer;
  Kernels kernels;
  /// In 16 bits, and for the GEMMs of `kernels`.
  const Cluster &rates;
  const Cluster &narrowRates;
  llvm::ArrayRef<LayerOp> work;
  int64_t tokens;

  /// With LoRA's adapters, and then without the frozen weights' gradients.
  [[nodiscard]] PerPass gemms() const;
  /// Those that sort tokens by expert and back, or the others, at the traffic of tpo's own.
  [[nodiscard]] PerPass rowKernels(bool ofRouting = false) const;
  [[nodiscard]] PerPass fp8Casts() const;
  [[nodiscard]] PerPass attention(llvm::ArrayRef<LengthShare> lengths) const;

  /// Over the TP group, or over the ranks that divide an expert.
  [[nodiscard]] TransferCost tensorCollectives(bool ofExperts) const;
  [[nodiscard]] TransferCost expertExchange() const;
  [[nodiscard]] TransferCost contextExchange() const;
  /// Whether that runs beside attention. A recurrence cannot, as it needs its tokens in order.
  [[nodiscard]] bool usesRing() const {
    return recipe.contextExchange == ContextExchange::Ring && layer.mixer == Mixer::Attention;
  }

  /// The share of all GEMMs' arithmetic that the last one does.
  [[nodiscard]] double lastGemmShare() const;

private:
  [[nodiscard]] PerPass adapter(const LayerOp &gemm) const;
  [[nodiscard]] PerPass softmaxAttention(const LayerOp &op, int64_t length) const;
  [[nodiscard]] PerPass recurrence(const LayerOp &op) const;
};

} // namespace tpo::advisor
