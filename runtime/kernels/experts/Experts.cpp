#include "kernels/experts/Experts.h"

#include "plan/Binding.h"
#include "plan/Limits.h"
#include "plan/validate/StepScope.h"

namespace tpo::kernels {
namespace {

/// The sizes as if one rank held all experts.
ExpertSizes verifyExperts(const ExpertKernel &kernel, const LaunchScope &scope,
                          WeightOperand weight) {
  const int64_t experts = scope.launch[kernel.experts];
  scope.place.requireWithin("experts", experts, 1, plan::limits::width);
  const plan::WeightShape &shape = scope.weightOf(weight);
  scope.place.require(shape.parts.size() == 1 && shape.groups == 1 && !shape.columns.isSplit() &&
                          shape.parts.front().size >= experts &&
                          shape.parts.front().size % experts == 0,
                      scope.nameOf(weight), " must be one part with a whole matrix for each of ",
                      experts, " experts");
  const plan::Extent rows = shape.parts.front();
  scope.place.require(!rows.isSplit() || rows.unit == rows.size / experts, scope.nameOf(weight),
                      " must be split in units of one expert, ", rows.size / experts, " rows");
  scope.place.require(!rows.isSplit() || experts >= scope.plan.tp, experts,
                      " experts cannot be split over ", scope.plan.tp, " ranks");
  return ExpertSizes::of(experts, requireWholeColumns(scope, kernel.routing),
                         {{0, rows.size}, rows.size}, shape.columns.size);
}

void requireColumnCount(const LaunchScope &scope, BufferOperand operand, int64_t columns) {
  if (scope.launch.has(operand))
    scope.place.require(requireWholeColumns(scope, operand) == columns, scope.nameOf(operand),
                        " must have ", columns, " columns");
}

void requireMatrices(const GroupedMlpKernel &kernel, const LaunchScope &scope, WeightOperand weight,
                     int64_t rows, int64_t columns) {
  if (!scope.launch.has(weight))
    return;
  const ExpertSizes sizes = verifyExperts(kernel, scope, weight);
  scope.place.require(sizes.outputColumns == rows && sizes.inputColumns == columns,
                      scope.nameOf(weight), " must have ", rows, " x ", columns,
                      " elements for each expert");
  const auto isSplit = [&](WeightOperand any) { return scope.weightOf(any).parts[0].isSplit(); };
  scope.place.require(isSplit(weight) == isSplit(kernel.down), scope.nameOf(weight),
                      " is not split as 'down' is");
}

ExpertSizes verifyMlp(const GroupedMlpKernel &kernel, const LaunchScope &scope,
                      BufferOperand tokens, BufferOperand projected) {
  const std::string function = scope.launch[kernel.function];
  scope.place.require(plan::fromString<plan::Activation>(function).has_value(), "'", function,
                      "' is no activation function; use silu, gelu, gelu_tanh or relu");
  const ExpertSizes sizes = verifyExperts(kernel, scope, kernel.down);
  requireMatrices(kernel, scope, kernel.gateUp, 2 * sizes.inputColumns, sizes.outputColumns);
  requireMatrices(kernel, scope, kernel.downBias, sizes.outputColumns, 1);
  requireColumnCount(scope, tokens, sizes.outputColumns);
  requireColumnCount(scope, projected, sizes.slots * 2 * sizes.inputColumns);
  return sizes;
}

} // namespace

ExpertSizes ExpertKernel::sizesOf(const plan::Binding &binding, const plan::Launch &launch,
                                  WeightOperand weight) const {
  const plan::WeightShape &shape = binding.function.weights[launch[weight]];
  const plan::Extent rows = shape.parts.front();
  return ExpertSizes::of(launch[experts], binding.columnsOf(launch[routing]).count,
                         {rows.on(binding.rank, binding.plan.tp), rows.size}, shape.columns.size);
}

int64_t GroupedMlpKernel::workspaceBytes(const plan::Binding &binding,
                                         const plan::Launch &launch) const {
  return ExpertWorkspace(sizesOf(binding, launch, down), binding.plan.maxTokens, /*isForMlp=*/true)
      .bytes;
}

void GroupedMlp::verify(const LaunchScope &scope) const {
  const ExpertSizes sizes = verifyMlp(*this, scope, input, projected);
  requireMatrices(*this, scope, gateUpBias, 2 * sizes.inputColumns, 1);
  scope.place.require(scope.launch.has(output) || scope.launch.has(projected),
                      "it writes neither 'output' nor 'projected'");
}

void GroupedMlpGrad::verify(const LaunchScope &scope) const {
  const ExpertSizes sizes = verifyMlp(*this, scope, outputGrad, projected);
  requireColumnCount(scope, activated, sizes.slots * sizes.inputColumns);
}

void GroupedWeightGrad::verify(const LaunchScope &scope) const {
  const ExpertSizes sizes = verifyExperts(*this, scope, weight);
  const auto requireRuns = [&](BufferOperand operand, int64_t run) {
    const int64_t columns = requireWholeColumns(scope, operand);
    scope.place.require(columns == run || columns == sizes.slots * run, scope.nameOf(operand),
                        " must have ", run, " columns, or as many for each slot");
  };
  requireRuns(outputGrad, sizes.outputColumns);
  if (scope.launch.has(input))
    requireRuns(input, sizes.inputColumns);
  else
    scope.place.require(sizes.inputColumns == 1, "without 'input', 'weight' must be a vector");
}

int64_t GroupedWeightGrad::workspaceBytes(const plan::Binding &binding,
                                          const plan::Launch &launch) const {
  return ExpertWorkspace(sizesOf(binding, launch, weight), binding.plan.maxTokens,
                         /*isForMlp=*/false)
      .bytes;
}

const GroupedMlpKernel *groupedMlpOf(const plan::Operation &operation) {
  if (launchOf(groupedMlp, operation) != nullptr)
    return &groupedMlp;
  return launchOf(groupedMlpGrad, operation) != nullptr ? &groupedMlpGrad : nullptr;
}

} // namespace tpo::kernels
