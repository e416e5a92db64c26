// Hands a layer's ops to the simulator's prices for kernels, and to the network model. That covers
// what no plan holds: experts, latent attention, and attention over the job's real lengths.
#pragma once

#include "CallTimes.h"
#include "Links.h"
#include "Tpo/OpWork.h"

namespace tpo::advisor {

constexpr double elementBytes = 2;

struct LengthShare {
  int64_t length = 0;
  /// Of all the tokens that the GPUs compute.
  double share = 0;
};

/// The lengths over which attention runs, in a few dozen classes.
std::vector<LengthShare> attentionLengths(const Job &job);

/// The share of computed tokens that belong to documents, and not to padding.
double realTokenShare(const Job &job);

/// What one token adds to one layer's KV cache on one rank.
double cacheBytesPerToken(const Job &job, const OpWork &attention);

/// The one attention among a layer's ops.
const OpWork &attentionOf(llvm::ArrayRef<OpWork> work);

struct PerPass {
  double forward = 0;
  double backward = 0;
};

/// Prices `work` for `tokens` rows. Where a result is for one pass, the other's is the same.
struct OpPrices {
  const Job &job;
  const Recipe &recipe;
  const Cluster &rates;
  llvm::ArrayRef<OpWork> work;
  int64_t tokens;

  [[nodiscard]] PerPass gemms() const;
  [[nodiscard]] PerPass rowKernels() const;
  [[nodiscard]] PerPass fp8Casts() const;
  [[nodiscard]] PerPass attention(llvm::ArrayRef<LengthShare> lengths) const;

  /// Over the TP group, or over the ranks that divide an expert.
  [[nodiscard]] TransferCost tensorCollectives(bool ofExperts) const;
  [[nodiscard]] TransferCost expertExchange() const;
  [[nodiscard]] TransferCost contextExchange() const;

  /// The share of all GEMMs' arithmetic that the last one does.
  [[nodiscard]] double lastGemmShare() const;
};

} // namespace tpo::advisor
