#include "Rates.h"

#include <algorithm>
#include <cassert>
#include <cmath>

namespace tpo::advisor {
namespace {

constexpr double usualNicGigabytesPerSecond = 50;
constexpr int highestLinkRung = 4;

/// As a share of the rate that the GPU sustains in GEMMs.
double attentionShare(const Job &job, const Kernels &kernels) {
  const TrainingRates &rates = job.cluster.training;
  switch (kernels.hasUnfusedAttention ? AttentionKernel::Unfused : job.stack.attention) {
  case AttentionKernel::Tuned:
    return job.mode == Mode::Train ? rates.tunedAttention : job.cluster.attention.efficiency;
  case AttentionKernel::Portable:
    return rates.portableAttention;
  case AttentionKernel::Unfused:
    // Plain GEMMs also compute the half of the scores that the causal mask then drops.
    return 0.5;
  }
  llvm_unreachable("unknown attention kernel");
}

} // namespace

Kernels wideKernelsOf(const Job &job, const Recipe &recipe) {
  return {.tp = recipe.tp, .hasUnfusedAttention = hasUnfusedAttention(job, recipe)};
}

Kernels kernelsOf(const Job &job, const Recipe &recipe) {
  Kernels kernels = wideKernelsOf(job, recipe);
  if (recipe.precision == Precision::Fp8)
    kernels.fp8 = recipe.fp8Recipe;
  kernels.isFp4 = recipe.precision == Precision::Fp4;
  if (kernels.isFp4)
    kernels.fp8 = Fp8Recipe::Mx;
  if (job.mode == Mode::Train)
    return kernels;
  const QuantizationSpec stored = quantizationOf(job, recipe);
  const TrainingRates &rates = job.cluster.training;
  if (!kernels.fp8 && stored.format == WeightFormat::Fp8 && rates.fp8Speedup > 0)
    kernels.fp8 = Fp8Recipe::Blockwise;
  // Only NVFP4 checkpoints are made for activations in FP4.
  kernels.isFp4 |= stored.format == WeightFormat::Nvfp4 && rates.fp4Speedup > 0;
  if (kernels.isFp4 || (stored.format == WeightFormat::Mxfp4 && rates.fp4Speedup > 0))
    kernels.fp8 = Fp8Recipe::Mx;
  kernels.bytesPerWeight =
      std::min(stored.bytesPerWeight(), kernels.isFp4 ? fp4Bytes : (kernels.fp8 ? 1.0 : 2.0));
  return kernels;
}

double tpTrafficShare(const Stack &stack, const Kernels &kernels) {
  if (!kernels.fp8 || !stack.costsOf(*kernels.fp8).gathersFp8)
    return 1;
  // Half of them are sums, which stay in 16 bits.
  return (2 + (kernels.isFp4 ? fp4Bytes : 1)) / 4;
}

Cluster withGemmRate(Cluster cluster, double share) {
  cluster.gemm.teraflops *= share;
  cluster.fused.teraflops *= share;
  cluster.fused.multiGemmTeraflops *= share;
  cluster.attention.efficiency /= share;
  return cluster;
}

Cluster clusterUnder(const Job &job, const Kernels &kernels) {
  const StackTimes &times = job.stack.times;
  const TrainingRates &rates = job.cluster.training;
  const double sustained = job.mode == Mode::Train ? rates.sustainedShare : 1;
  Cluster cluster = job.cluster;
  // The sustained share includes it.
  if (job.mode == Mode::Train)
    cluster.gemm.throttleLoss = 0;
  cluster.attention.efficiency =
      sustained * attentionShare(job, kernels) * times.attentionEfficiency;
  if (kernels.tp <= cluster.topology.gpusPerNode)
    cluster.linkScale *= times.collectiveEfficiency;
  cluster.linkScale /= tpTrafficShare(job.stack, kernels);
  cluster.memoryGigabytesPerSecond *= Kernels().bytesPerWeight / kernels.bytesPerWeight;
  const double narrow = kernels.isFp4 ? rates.fp4Speedup : rates.fp8Speedup;
  const double speedup = kernels.fp8 ? narrow * job.stack.costsOf(*kernels.fp8).gemmEfficiency : 1;
  return withGemmRate(std::move(cluster), sustained * times.gemmEfficiency * speedup);
}

Cluster clusterUnder(Cluster cluster, const MethodCosts &method) {
  constexpr double leastSmShare = 0.1;
  const double smShare = std::max(leastSmShare, 1 - (method.busySms / cluster.multiprocessors));
  cluster.kernel.memoryEfficiency *= method.memoryEfficiency;
  cluster.linkScale *= method.linkEfficiency;
  return withGemmRate(std::move(cluster), method.gemmEfficiency * smShare);
}

int countLinkRungs(const Job &job, int64_t tp) {
  const network::Topology &topology = job.cluster.topology;
  double speed = job.cluster.linkScale;
  if (tp > topology.gpusPerNode)
    speed *= topology.nics.lineGigabytesPerSecond * topology.nics.perNode / topology.gpusPerNode /
             usualNicGigabytesPerSecond;
  return 1 + std::clamp(static_cast<int>(std::ceil(std::log2(speed))), 0, highestLinkRung);
}

Cluster onLinkRung(const Job &job, Cluster cluster, int64_t tp, int rung) {
  network::Topology &topology = cluster.topology;
  const double speed = std::ldexp(1, rung);
  cluster.linkScale /= job.cluster.linkScale;
  if (tp <= topology.gpusPerNode) {
    cluster.linkScale *= speed;
    return cluster;
  }
  topology.nics =
      network::Nics::usual(network::Nics::Kind::InfiniBand, speed * usualNicGigabytesPerSecond);
  topology.nics.perNode = topology.gpusPerNode;
  std::erase_if(topology.curves, [](const network::Curve &curve) { return curve.group.nodes > 1; });
  return cluster;
}

Method methodOf(Overlap overlap) {
  assert(overlap != Overlap::Off && "no method is used");
  if (overlap == Overlap::Tpo)
    return Method::Tpo;
  return overlap == Overlap::AsyncTp ? Method::AsyncTp : Method::Userbuffers;
}

std::optional<std::string> strategyOf(Method method, bool gathers) {
  if (method == Method::Tpo)
    return std::nullopt;
  // Triton's kernels take gathered shards in turn, and so read the weights once for each.
  const bool isFused = method == Method::Flux || (method == Method::Triton && !gathers);
  return isFused ? plan::strategies::fused : plan::strategies::chunked;
}

double microsUnder(const MethodCosts &method, const KernelTimes &serial,
                   const KernelTimes &overlapped) {
  // The method's memory efficiency slowed the row kernels too, and is meant for its GEMMs alone.
  const double rowExcess = overlapped.rowMicros * (1 - method.memoryEfficiency);
  const double hiddenMicros = std::max(0.0, serial.commMicros - overlapped.commMicros);
  return overlapped.deviceMicros() - rowExcess + (method.backgroundCost * hiddenMicros);
}

std::string whyUnsupportedOnLinks(const network::Topology &topology, int64_t tp, Method method) {
  using Link = network::NodeLink::Kind;
  if (method == Method::Tpo)
    return "";
  if (tp > topology.gpusPerNode)
    return "it needs the TP group in one node";
  if (topology.nodeLink.kind == Link::Host)
    return "it needs peer access between the GPUs";
  const bool needsNvLink = method == Method::AsyncTp || method == Method::Triton;
  return needsNvLink && topology.nodeLink.kind != Link::NvLink ? "it needs NVLink" : "";
}

} // namespace tpo::advisor
