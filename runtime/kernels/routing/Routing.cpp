#include "kernels/routing/Routing.h"

#include "plan/Limits.h"
#include "plan/validate/StepScope.h"

namespace tpo::kernels {
namespace {

void verifyLoad(const LaunchScope &scope, BufferOperand load, BufferOperand logits) {
  const int64_t experts = requireWholeColumns(scope, logits);
  scope.place.require(requireWholeColumns(scope, load) == 2 * experts, scope.nameOf(load),
                      " must have two columns for each of the ", experts, " experts");
}

} // namespace

int64_t requireWholeColumns(const LaunchScope &scope, BufferOperand operand) {
  scope.place.require(
      std::ranges::none_of(scope.partsOf(scope.launch[operand]), &plan::Extent::isSplit),
      scope.nameOf(operand), " cannot be split over the ranks");
  return scope.widthsOf(operand).front();
}

void TopK::verify(const LaunchScope &scope) const {
  const int64_t experts = requireWholeColumns(scope, logits);
  const int64_t slots = requireWholeColumns(scope, routing);
  scope.place.require(slots <= experts, "it picks ", slots, " of ", experts, " experts");
}

void RoutingWeightsKernel::verify(const LaunchScope &scope) const {
  requireWholeColumns(scope, logits);
  requireWholeColumns(scope, routing);
}

void RouterLoad::verify(const LaunchScope &scope) const {
  requireWholeColumns(scope, routing);
  verifyLoad(scope, load, logits);
}

void RouterLoadGrad::verify(const LaunchScope &scope) const { verifyLoad(scope, loadGrad, logits); }

void BalanceLossKernel::verify(const LaunchScope &scope) const {
  scope.place.require(requireWholeColumns(scope, load) % 2 == 0,
                      "'load' must have two columns for each expert");
  scope.place.requireWithin("layers", scope.launch[layers], 1, plan::limits::listLength);
}

void GateKernel::verify(const LaunchScope &scope) const {
  scope.place.require(requireWholeColumns(scope, logit) == 1, "'logit' must have one column");
}

} // namespace tpo::kernels
