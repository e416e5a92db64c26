#include "tpo/Simulator/StepCost.h"

#include "KernelCost.h"
#include "LinkCost.h"
#include "plan/serial/SerialPlan.h"
#include "tpo/Simulator/FusedCost.h"
#include "tpo/Simulator/MultiGemmCost.h"

#include "llvm/ADT/STLExtras.h"

namespace tpo {

StepCost stepCost(const Cluster &cluster, const plan::Binding &binding, const plan::Step &step) {
  return std::visit(
      plan::Overloaded{
          [&](const plan::Send &send) { return sendCost(cluster, binding, send, step.rows); },
          [&](const plan::Signal &signal) {
            // Nearly all signals follow rows, and those go as a batch of copies.
            const size_t peers = signal.peers.size();
            return StepCost{cluster.sync.signalTo(peers) + (peers * cluster.peerCopy.perFlagMicros),
                            0, cluster.host.sendMicros + (peers * cluster.host.perCopyMicros)};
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
  std::vector<plan::FusedGroup> groups = plan::fusedGroupsOf(binding.variant);
  std::erase_if(groups, [&](const plan::FusedGroup &group) {
    return whyNotFusable(cluster, binding, gemmOf(steps[group.steps[0]].operation)) ||
           plan::findOddWidth(binding, group);
  });
  // Pricing a lone GEMM takes long, so members go without.
  for (const plan::FusedGroup &group : groups)
    for (const int member : group.steps)
      costs[member].isFused = true;
  for (auto [step, cost] : llvm::zip_equal(steps, costs))
    cost = cost.isFused ? StepCost{} : stepCost(cluster, binding, step);
  if (groups.empty())
    for (auto [step, cost] : llvm::zip_equal(steps, costs))
      if (step.lane != plan::computeLane) {
        cost.deviceMicros += cluster.kernel.contention * cost.smMicros;
        cost.smMicros *= 1 + cluster.kernel.contention;
      }
  for (const plan::FusedGroup &group : groups)
    (group.isMultiGemm ? priceMultiGemm : priceGroup)(cluster, binding, group, costs);
  if (cluster.isOverNccl(binding.plan.tp) || plan::isSerial(binding.variant))
    repriceForNccl(cluster, binding, costs);
  return costs;
}

double stepMicros(const Cluster &cluster, const plan::Binding &binding, const plan::Step &step) {
  return stepCost(cluster, binding, step).deviceMicros;
}

} // namespace tpo
