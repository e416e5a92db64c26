#include "Links.h"

#include <algorithm>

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
  const network::Estimate estimate =
      network::estimate(job.cluster.topology, {op, group, bytes, routing});
  // A slow network is full whatever the ranks do, so only the links within a node run below par.
  const bool isWithinNode = estimate.bottleneck == network::LinkClass::IntraNode;
  const double speed =
      job.cluster.linkScale * (isWithinNode ? job.stack.times.collectiveEfficiency : 1);
  return {estimate.micros / speed, estimate.traffic};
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
