#include "kernels/custom_call/CustomCall.h"

#include "plan/Binding.h"
#include "plan/validate/StepScope.h"

namespace tpo::kernels {
namespace {

template <typename Operands>
void requireNoGap(const LaunchScope &scope, const Operands &operands) {
  for (size_t index = 1; index < operands.size(); ++index)
    if (scope.launch.has(operands[index]) && !scope.launch.has(operands[index - 1]))
      scope.place.fail(scope.nameOf(operands[index]), " needs ", scope.nameOf(operands[index - 1]));
}

bool joinsGroup(const plan::Step &step) {
  const auto *launch = std::get_if<plan::Launch>(&step.operation);
  return launch != nullptr && launch->joinsPrevious;
}

/// The rank's share of the features that the launch splits, or 1 if it splits none.
double shareOfFeatures(const plan::Binding &binding, const plan::Launch &launch) {
  for (size_t index = 0; index < launch.operands.size(); ++index) {
    const plan::View view = launch.operands[index];
    if (!view.isPresent())
      continue;
    plan::Extent extent;
    if (launch.kernel->operands[index].isWeight()) {
      const plan::WeightShape &shape = binding.function.weights[view.buffer];
      extent = shape.columns.isSplit() ? shape.columns : shape.parts.front();
    } else {
      extent = binding.shapeOf(view.buffer).parts[std::max(view.part, 0)];
    }
    if (extent.isSplit())
      return static_cast<double>(extent.on(binding.rank, binding.plan.tp).count) /
             static_cast<double>(extent.size);
  }
  return 1;
}

} // namespace

CustomCall::CustomCall(std::string name, RowMode rowMode, bool isBackward)
    : Kernel(std::move(name), {.rowMode = rowMode, .runsEngineCode = true}),
      isBackward(isBackward) {
  for (int index = 0; index < maxOperands; ++index)
    inputs.push_back(reads(concat("input", index), {.isOptional = index > 0}));
  for (int index = 0; index < maxOperands; ++index)
    weights.push_back(
        readsWeight(concat("weight", index),
                    optional({.gradientFrom = isBackward ? inputs.front() : BufferOperand(),
                              .takesAnyFloat = true})));
  for (int index = 0; index < maxOperands; ++index)
    outputs.push_back(isBackward ? reads(concat("output_grad", index), optional({}))
                                 : writes(concat("output", index), {.isOptional = index > 0}));
  for (int index = 0; isBackward && index < maxOperands; ++index)
    inputGrads.push_back(
        writes(concat("input_grad", index), {.with = inputs[index], .like = inputs[index]}));
}

void CustomCall::verify(const LaunchScope &scope) const {
  const plan::Launch &launch = scope.launch;
  scope.place.require(!launch[target].empty(), "its target has no name");
  scope.place.requireName(launch[target]);
  scope.place.requireWithin("output_count", launch[outputCount], 0, isBackward ? maxOperands : 0);
  requireNoGap(scope, inputs);
  requireNoGap(scope, weights);
  if (isBackward)
    scope.place.require(std::ranges::any_of(outputs, [&](auto each) { return launch.has(each); }),
                        "it has the gradient of no output");
  else
    requireNoGap(scope, outputs);

  scope.place.require(scope.step.lane == plan::computeLane, "the engine's code runs on lane ",
                      plan::computeLane, ", which is its own stream, not lane ", scope.step.lane);
  scope.place.require(std::ranges::none_of(scope.variant.steps, joinsGroup),
                      "the engine's code could deadlock with the fused GEMMs of its variant; use "
                      "the pipelined strategy");
}

plan::Work CustomCall::workOf(const plan::Binding &binding, const plan::Launch &launch) const {
  const double share = shareOfFeatures(binding, launch);
  return {.extraBytes = share * static_cast<double>(launch[bytesPerRow]),
          .flops = share * static_cast<double>(launch[flopsPerRow])};
}

const CustomCall *customCallOf(const plan::Operation &operation) {
  for (const CustomCall *kernel :
       {&customCall, &customCallGrad, &batchCustomCall, &batchCustomCallGrad})
    if (plan::launchOf(*kernel, operation) != nullptr)
      return kernel;
  return nullptr;
}

} // namespace tpo::kernels
