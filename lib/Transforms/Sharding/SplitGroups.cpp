#include "SplitGroups.h"

#include "Tpo/TpoOps.h"

#include "llvm/ADT/EquivalenceClasses.h"
#include "llvm/ADT/MapVector.h"

using namespace mlir;

namespace tpo {
namespace {

/// How many tokens' traffic is weighed against the weights. It cannot be the batch: plans for any
/// capacity must share their weights, and a large batch would leave all of them whole. So it grows
/// with the model, and a pair of linears is split if its inner width is over 1/32 of the model's.
double findWeighedTokens(func::FuncOp entry) {
  constexpr double shareOfWidth = 1.0 / 32;
  int64_t width = 0;
  for (ParameterOp parameter : entry.getOps<ParameterOp>())
    if (isWeight(parameter.getType()))
      width = std::max(width, *llvm::min_element(cast<ShapedType>(parameter.getType()).getShape()));
  return shareOfWidth * static_cast<double>(width);
}

/// A rank sheds (tp - 1) / tp of a weight and sends that share of a row, so `tp` plays no part.
double weigh(const SplitGroup &group, double tokens) {
  const DenseSet<Value> members(llvm::from_range, group.members);
  // One collective serves all of an activation's users, but each use of a weight has its layout.
  DenseSet<Value> moved;
  double gain = 0;
  for (Operation *op : group.ops)
    for (const Signature &signature : cast<ShardingOpInterface>(op).getShardingRule().signatures) {
      if (llvm::none_of(splitActivations(op, signature),
                        [&](Value value) { return members.contains(value); }))
        continue;
      for (auto [value, placement] : placedTensors(op, signature)) {
        const auto type = dyn_cast<RankedTensorType>(value.getType());
        if (!type || members.contains(value))
          continue;
        if (!isActivation(type) && placement != Placement::Replicated)
          gain += static_cast<double>(type.getNumElements());
        else if (isActivation(type) && moved.insert(value).second)
          gain -= tokens * static_cast<double>(getWidth(type));
      }
    }
  return gain;
}

} // namespace

SmallVector<std::pair<Value, Placement>, 4> placedTensors(Operation *op,
                                                          const Signature &signature) {
  SmallVector<std::pair<Value, Placement>, 4> tensors;
  for (auto [operand, placement] : llvm::zip(op->getOperands(), signature.operands))
    tensors.emplace_back(operand, placement);
  for (const Value result : op->getResults())
    tensors.emplace_back(result, signature.result);
  return tensors;
}

SmallVector<Value, 4> splitActivations(Operation *op, const Signature &signature) {
  SmallVector<Value, 4> values;
  for (auto [value, placement] : placedTensors(op, signature))
    if (placement == Placement::Split1 && isActivation(value.getType()))
      values.push_back(value);
  return values;
}

SmallVector<SplitGroup> formSplitGroups(func::FuncOp entry) {
  SmallVector<Value> activations;
  for (const Value argument : entry.getArguments())
    if (isActivation(argument.getType()))
      activations.push_back(argument);
  llvm::EquivalenceClasses<Value> classes;
  for (auto op : entry.getOps<ShardingOpInterface>()) {
    for (const Value result : op->getResults())
      if (isActivation(result.getType()))
        activations.push_back(result);
    for (const Signature &signature : op.getShardingRule().signatures) {
      const SmallVector<Value, 4> together = splitActivations(op, signature);
      for (const Value value : together)
        classes.unionSets(together.front(), value);
    }
  }

  llvm::MapVector<Value, SplitGroup> groups;
  for (const Value value : llvm::reverse(activations)) {
    SplitGroup &group = groups[classes.getOrInsertLeaderValue(value)];
    group.members.push_back(value);
    if (Operation *producer = value.getDefiningOp())
      group.ops.insert(producer);
    group.ops.insert_range(
        llvm::make_filter_range(value.getUsers(), llvm::IsaPred<ShardingOpInterface>));
  }
  const double tokens = findWeighedTokens(entry);
  for (SplitGroup &group : llvm::make_second_range(groups))
    group.gain = weigh(group, tokens);
  return llvm::to_vector(llvm::reverse(llvm::make_second_range(groups)));
}

} // namespace tpo
