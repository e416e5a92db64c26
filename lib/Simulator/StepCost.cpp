#include "tpo/Simulator/StepCost.h"

#include "KernelCost.h"
#include "LinkCost.h"
#include "tpo/Simulator/FusedCost.h"

#include "llvm/ADT/STLExtras.h"

namespace tpo {

StepCost stepCost(const Cluster &cluster, const plan::Binding &binding, const plan::Step &step) {
  return std::visit(
      plan::Overloaded{
          [&](const plan::Send &send) { return sendCost(cluster, binding, send, step.rows); },
          [&](const plan::Signal &signal) {
            return StepCost{cluster.sync.signalTo(signal.peers.size()), 0,
                            cluster.host.signalMicros};
          },
          [&](const plan::Wait &wait) {
            return StepCost{cluster.sync.waitFor(wait.peers.size()), 0, cluster.host.waitMicros};
          },
          [&](const plan::Collective &collective) {
            return collectiveCost(cluster, binding, collective, step.rows);
          },
          [&](const auto & /*kernel*/) { return kernelCost(cluster, binding, step); }},
      step.operation);
}

std::vector<StepCost> stepCosts(const Cluster &cluster, const plan::Binding &binding) {
  const std::vector<plan::Step> &steps = binding.variant.steps;
  std::vector<StepCost> costs(steps.size());
  for (const plan::FusedGroup &group : plan::fusedGroupsOf(binding.variant))
    if (!findFusionObstacle(cluster, binding,
                            std::get<plan::Gemm>(steps[group.steps[0]].operation)))
      priceGroup(cluster, binding, group, costs);
  for (auto [step, cost] : llvm::zip_equal(steps, costs))
    if (!cost.isFused)
      cost = stepCost(cluster, binding, step);
  return costs;
}

double stepMicros(const Cluster &cluster, const plan::Binding &binding, const plan::Step &step) {
  return stepCost(cluster, binding, step).deviceMicros;
}

} // namespace tpo
