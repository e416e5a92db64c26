#include "StepExporter.h"
#include "tpo/Export/ExportSched.h"

using namespace mlir;

namespace tpo {
namespace {

plan::Variant exportVariant(sched::FunctionOp function, sched::VariantOp op) {
  StepExporter steps;
  for (const auto group : {function.getBuffers(), function.getWeights()})
    for (auto [index, argument] : llvm::enumerate(group))
      steps.number(argument, index);

  plan::Variant variant{static_cast<int64_t>(op.getUpTo()), op.getStrategy().str(),
                        op.getBlocks().vec(), static_cast<int64_t>(op.getAlign())};
  for (sched::BufferOp buffer : op.getOps<sched::BufferOp>()) {
    steps.number(buffer, function.getBuffers().size() + variant.buffers.size());
    variant.buffers.push_back({buffer.getType().getShape(),
                               static_cast<plan::Arena>(buffer.getArena()),
                               static_cast<int64_t>(buffer.getOffsetBytes().value_or(0))});
  }
  for (sched::StepOpInterface step : op.getSteps()) {
    steps.number(step.getToken(), variant.steps.size());
    variant.steps.push_back(steps.exportStep(step));
  }
  return variant;
}

} // namespace

plan::Function exportFunction(sched::FunctionOp op) {
  plan::Function function{op.getSymName().str()};
  for (const BlockArgument buffer : op.getBuffers())
    function.arguments.push_back({cast<sched::BufferType>(buffer.getType()).getShape(),
                                  buffer.getArgNumber() >= op.getInputCount()});
  for (const BlockArgument weight : op.getWeights())
    function.weights.push_back(cast<sched::WeightType>(weight.getType()).getShape());
  for (const sched::VariantOp variant : op.getOps<sched::VariantOp>())
    function.variants.push_back(exportVariant(op, variant));
  return function;
}

} // namespace tpo
