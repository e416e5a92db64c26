#include "executor/RoundedGradients.h"

#include "kernels/embed/Embed.h"
#include "kernels/gemm/Gemm.h"
#include "plan/Operands.h"
#include "support/Error.h"

#include <utility>

namespace tpo::runtime {
namespace {

/// `sofar`, once `operation` adds to the gradient too.
Rounding roundingWith(Rounding sofar, const plan::Operation &operation) {
  if (sofar == Rounding::None || launchOf(kernels::weightGrad, operation) != nullptr)
    return sofar;
  return launchOf(kernels::embedGrad, operation) != nullptr ? Rounding::Zeroed : Rounding::None;
}

} // namespace

std::vector<Rounding> roundingsOf(const plan::Plan &plan) {
  std::vector<Rounding> roundings;
  roundings.reserve(plan.weights.size());
  for (const plan::Weight &weight : plan.weights) {
    const bool isSummed = weight.gradient == plan::Gradient::Summed && plan.tp > 1;
    const bool isNarrow = plan.elementOf(weight.shape) != plan::DType::F32;
    const bool canRound = weight.gradient != plan::Gradient::None && !isSummed && isNarrow;
    roundings.push_back(canRound ? Rounding::Written : Rounding::None);
  }
  for (const plan::Call &call : plan.backwardCalls)
    for (const plan::Variant &variant : plan.functions[call.function].variants)
      for (const plan::Step &step : variant.steps)
        for (const plan::Contribution &each : operandsOf(step.operation).contributions) {
          Rounding &rounding = roundings[call.weights[each.weight]];
          rounding = roundingWith(rounding, step.operation);
        }
  return roundings;
}

RoundedGradients::RoundedGradients(const plan::Plan &plan, int rank)
    : plan(plan), roundings(roundingsOf(plan)) {
  for (const plan::Weight &weight : plan.weights) {
    const plan::WeightShape &shape = weight.shape;
    const int64_t elements = shape.rowsOn(rank, plan.tp) * shape.columns.on(rank, plan.tp).count;
    gradients.push_back({.bytes = elements * plan.elementBytes(shape)});
  }
}

void RoundedGradients::assign(const tpo_gradients_t *given) {
  void *const *rounded = given == nullptr ? nullptr : given->rounded_weights;
  for (size_t index = 0; index < gradients.size(); ++index) {
    void *data = rounded == nullptr ? nullptr : rounded[index];
    if (data != nullptr && roundings[index] == Rounding::None)
      throw Error(ErrorKind::InvalidArgument, "the gradient of weight '",
                  plan.weights[index].names.front(),
                  "' cannot be rounded; take it in f32, as its can_round_gradient says");
    gradients[index].data = data;
    gradients[index].isUnset = data != nullptr;
  }
}

void RoundedGradients::zeroIfUnset(Kernels &kernels, RoundedGradient &gradient) {
  if (!std::exchange(gradient.isUnset, false))
    return;
  kernels.useLane(plan::computeLane, /*isBesideGroup=*/false);
  kernels.zero(gradient.data, gradient.bytes);
}

void RoundedGradients::begin(Kernels &kernels) {
  for (size_t index = 0; index < gradients.size(); ++index)
    if (roundings[index] == Rounding::Zeroed)
      zeroIfUnset(kernels, gradients[index]);
}

void RoundedGradients::finish(Kernels &kernels) {
  // No GEMM runs for a rank or a batch with no rows.
  for (RoundedGradient &gradient : gradients)
    zeroIfUnset(kernels, gradient);
}

} // namespace tpo::runtime
