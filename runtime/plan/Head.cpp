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
  const auto onlyMultiplies = [](const Variant &variant) {
    return variant.steps.size() == 1 && isGemm(variant.steps[0].operation) &&
           !gemmOf(variant.steps[0].operation).bias;
  };
  const Head head{call.arguments[0], call.arguments[1]};
  if (isInTokenOrder(head.input, Tensor::Role::Temporary) &&
      isInTokenOrder(head.logits, Tensor::Role::Output) &&
      std::ranges::all_of(plan.functions[call.function].variants, onlyMultiplies))
    return head;
  return std::nullopt;
}

} // namespace tpo::plan
