#include "plan/Head.h"

namespace tpo::plan {

std::optional<Head> findHead(const Plan &plan) {
  if (plan.isTraining() || plan.calls.empty() || plan.calls.back().arguments.size() != 2)
    return std::nullopt;
  const Call &call = plan.calls.back();
  const auto isInTokenOrder = [&](int tensor, Tensor::Role role) {
    return plan.tensors[tensor].role == role &&
           plan.tensors[tensor].shape.space == RowSpace::Tokens;
  };
  const auto isHead = [](const Variant &variant) {
    const std::span<const Step> steps = variant.steps;
    return !steps.empty() && isGemm(steps[0].operation) &&
           std::ranges::all_of(steps.subspan(1), [](const Step &step) {
             return traitsOf(step.operation).isElementWise;
           });
  };
  const Head head{call.arguments[0], call.arguments[1]};
  if (isInTokenOrder(head.input, Tensor::Role::Temporary) &&
      isInTokenOrder(head.logits, Tensor::Role::Output) &&
      std::ranges::all_of(plan.functions[call.function].variants, isHead))
    return head;
  return std::nullopt;
}

} // namespace tpo::plan
