#include "tpo/Export/ExportSched.h"

#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;

namespace tpo {
namespace {

plan::CollectiveKind kindOfCollectiveTo(plan::RowSpace space) {
  if (!isInbox(space))
    return plan::CollectiveKind::AllGather;
  return space == plan::RowSpace::Inbox ? plan::CollectiveKind::ReduceScatter
                                        : plan::CollectiveKind::AllReduce;
}

/// `indices` numbers the variant's buffers, weights and earlier steps.
plan::Step exportStep(sched::StepOpInterface op, const DenseMap<Value, int> &indices) {
  const auto indexOf = [&](Value value) { return indices.at(value); };
  plan::Step step;
  llvm::TypeSwitch<Operation *>(op)
      .Case([&](sched::LaunchOp launch) {
        step = {launch.getLaunch(indexOf), launch.getRows().getValue()};
      })
      .Case([&](sched::SendOp send) {
        step = {plan::Send{indexOf(send.getSource()), indexOf(send.getDestination()),
                           send.getPeers().vec()},
                send.getRows().getValue()};
      })
      .Case([&](sched::CollectiveOp whole) {
        step = {plan::Collective{kindOfCollectiveTo(whole.getDestination().getType().getSpace()),
                                 indexOf(whole.getSource()), indexOf(whole.getDestination()),
                                 whole.getDirect()},
                whole.getRows().getValue()};
      })
      .Case([&](sched::SignalOp signal) {
        step = {plan::Signal{static_cast<int>(signal.getFlag()), signal.getPeers().vec()}};
      })
      .Case([&](sched::WaitOp wait) {
        step = {plan::Wait{static_cast<int>(wait.getFlag()), wait.getPeers().vec()}};
      });
  step.lane = static_cast<int>(op.getLane());
  for (const Value token : op.getAfter())
    step.after.push_back(indexOf(token));
  return step;
}

plan::Variant exportVariant(sched::FunctionOp function, sched::VariantOp op) {
  DenseMap<Value, int> indices;
  for (const auto group : {function.getBuffers(), function.getWeights()})
    for (auto [index, argument] : llvm::enumerate(group))
      indices[argument] = static_cast<int>(index);

  plan::Variant variant{static_cast<int64_t>(op.getUpTo()), op.getStrategy().str(),
                        op.getBlocks().vec(), static_cast<int64_t>(op.getAlign())};
  for (sched::BufferOp buffer : op.getOps<sched::BufferOp>()) {
    indices[buffer] = static_cast<int>(function.getBuffers().size() + variant.buffers.size());
    variant.buffers.push_back({buffer.getType().getShape(), buffer.getArena(),
                               static_cast<int64_t>(buffer.getOffsetBytes().value_or(0))});
  }
  for (sched::StepOpInterface step : op.getSteps()) {
    indices[step.getToken()] = static_cast<int>(variant.steps.size());
    variant.steps.push_back(exportStep(step, indices));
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
