#include "Links.h"

#include <algorithm>
#include <cmath>

namespace tpo::advisor {

void TransferCost::add(const TransferCost &other, double times) {
  micros += other.micros * times;
  traffic.intraNodeBytes += other.traffic.intraNodeBytes * times;
  traffic.interNodeBytes += other.traffic.interNodeBytes * times;
}

RankGroup::RankGroup(const Job &job, int64_t ranks, int64_t stride) : job(job) {
  const int64_t nodeGpus = std::min(job.gpus, job.cluster.topology.gpusPerNode);
  const int64_t ranksPerNode = std::clamp<int64_t>(nodeGpus / stride, 1, ranks);
  const int64_t nodes = (ranks + ranksPerNode - 1) / ranksPerNode;
  group = {ranks, nodes, nodes > 1 ? nodeGpus / ranksPerNode : 1};
}

TransferCost RankGroup::price(network::Op op, double bytes, const network::Routing &routing) const {
  const network::Topology &topology = job.cluster.topology;
  const network::Transfer transfer{op, group, bytes, routing};
  const network::Estimate estimate = network::estimate(topology, transfer);
  const double efficiency = job.stack.times.collectiveEfficiency;
  double micros = estimate.micros / (group.nodes == 1 ? efficiency : 1);
  // A slow network is full whatever the ranks do, so only the links within a node run below par.
  if (group.nodes > 1 && micros > 0 && !estimate.isFromCurve) {
    micros = HUGE_VAL;
    for (const network::Estimate &each : network::candidates(topology, transfer)) {
      const double inNode =
          network::microsToMove(each.traffic.intraNodeBytes, topology.nodeLink.gigabytesPerSecond);
      micros =
          std::min(micros, each.micros + std::max(0.0, (inNode / efficiency) - each.wireMicros));
    }
  }
  return {micros / job.cluster.linkScale, estimate.traffic};
}

RankGroup tensorGroup(const Job &job, int64_t tp) { return {job, tp, 1}; }

RankGroup contextGroup(const Job &job, const Recipe &recipe) { return {job, recipe.cp, recipe.tp}; }

RankGroup expertGroup(const Job &job, const Recipe &recipe) {
  return {job, recipe.ep, expertTpOf(job, recipe)};
}

RankGroup pipelineGroup(const Job &job, const Recipe &recipe) {
  return {job, recipe.pp, job.gpus / recipe.pp};
}

RankGroup replicaGroup(const Job &job, const Recipe &recipe, bool ofExperts) {
  const int64_t stride = ofExperts ? expertTpOf(job, recipe) * recipe.ep : recipe.tp;
  return {job, job.gpus / recipe.pp / stride, stride};
}

double exposedMicros(const Stack &stack, double commMicros, double windowMicros) {
  // Kernels lose a share of the time for which they run beside it, which also widens the window.
  return std::max(commMicros - windowMicros, stack.times.backgroundCost * commMicros);
}

} // namespace tpo::advisor
