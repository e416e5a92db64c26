#include "plan/serial/SerialPlan.h"

#include "plan/fusion/Direct.h"

#include <utility>

namespace tpo::plan {

std::optional<Plan> serialPlanOf(const Plan &plan) {
  if (plan.flows.empty() && std::ranges::all_of(plan.functions, [](const Function &function) {
        return function.serialVariants.empty();
      }))
    return std::nullopt;
  Plan serial = plan;
  serial.reference.reset();
  serial.flows.clear();
  for (Function &function : serial.functions)
    if (!function.serialVariants.empty())
      function.variants = std::exchange(function.serialVariants, {});
  return serial;
}

bool isSerial(const Variant &variant) {
  return std::ranges::all_of(variant.steps, [](const Step &step) {
    return step.lane == computeLane && isAnyOf<Launch, Collective>(step.operation) &&
           !isDirectCollective(step.operation);
  });
}

std::optional<Collective> collectiveOf(const Function &function, const Variant &variant,
                                       const Step &step, int tp) {
  if (const auto *collective = std::get_if<Collective>(&step.operation))
    return *collective;
  const auto *send = std::get_if<Send>(&step.operation);
  if (send == nullptr || std::ssize(send->peers) != tp - 1)
    return std::nullopt;
  const RowSpace space = variant.buffers[send->destination - function.arguments.size()].shape.space;
  if (isInbox(space))
    return Collective{space == RowSpace::Inbox ? CollectiveKind::ReduceScatter
                                               : CollectiveKind::AllReduce,
                      send->source, send->destination};
  if (send->source != send->destination)
    return std::nullopt;
  return Collective{CollectiveKind::AllGather, send->source, send->destination};
}

} // namespace tpo::plan
