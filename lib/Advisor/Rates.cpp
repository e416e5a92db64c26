#include "Rates.h"

#include <algorithm>
#include <cassert>

namespace tpo::advisor {
namespace {

/// As a share of the rate that the GPU sustains in GEMMs.
double attentionShare(const Job &job) {
  const TrainingRates &rates = job.cluster.training;
  switch (job.stack.attention) {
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

Cluster withGemmRate(Cluster cluster, double share) {
  cluster.gemm.teraflops *= share;
  cluster.fused.teraflops *= share;
  cluster.fused.chainTeraflops *= share;
  cluster.attention.efficiency /= share;
  return cluster;
}

Cluster clusterUnder(const Job &job, int64_t tp, bool isFp8) {
  const StackTimes &times = job.stack.times;
  const TrainingRates &rates = job.cluster.training;
  const double sustained = job.mode == Mode::Train ? rates.sustainedShare : 1;
  Cluster cluster = job.cluster;
  cluster.attention.efficiency = sustained * attentionShare(job) * times.attentionEfficiency;
  if (tp <= cluster.topology.gpusPerNode)
    cluster.linkScale *= times.collectiveEfficiency;
  if (isFp8)
    cluster.linkScale /= fp8TpTrafficShare;
  return withGemmRate(std::move(cluster),
                      sustained * times.gemmEfficiency * (isFp8 ? rates.fp8Speedup : 1));
}

Cluster clusterUnder(Cluster cluster, const MethodCosts &method) {
  constexpr double leastSmShare = 0.1;
  const double smShare = std::max(leastSmShare, 1 - (method.busySms / cluster.multiprocessors));
  cluster.kernel.memoryEfficiency *= method.memoryEfficiency;
  cluster.linkScale *= method.linkEfficiency;
  return withGemmRate(std::move(cluster), method.gemmEfficiency * smShare);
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

std::string findLinkObstacle(const network::Topology &topology, int64_t tp, Method method) {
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
