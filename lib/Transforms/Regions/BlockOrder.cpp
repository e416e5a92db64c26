#include "BlockOrder.h"

#include "Tpo/TpoOps.h"

using namespace mlir;

namespace tpo {
namespace {

/// The kernels that work on heads write all their results in the order that attention needs.
bool worksOnHeads(Operation *op) {
  if (!isa<RmsNormOp, NormGradOp>(op))
    return isa<RotaryOp, RotaryGradOp>(op);
  const Type result = op->getResult(0).getType();
  const Type weight = op->getOperands().back().getType();
  return !getFeatureSplit(weight) &&
         (getPlacement(result) == Placement::Split1 || getWidth(weight) != getWidth(result));
}

bool readsTokenOrder(OpOperand &use) {
  Operation *user = use.getOwner();
  if (auto function = dyn_cast<func::FuncOp>(user->getParentOp()); isa<func::ReturnOp>(user))
    return !function.getResultAttr(use.getOperandNumber(), TpoDialect::savedAttrName);
  return needsWholeBatch(user) || isa<CrossEntropyOp, CrossEntropyGradOp>(user);
}

/// As far as the function that holds `value` is concerned.
bool allowsBlockOrder(Value value) {
  const std::optional<Placement> placement = getPlacement(value.getType());
  if (!isa<RoutingType, SlotsType>(value.getType()) &&
      (!isData(value.getType()) || !placement || placement == Placement::Split0))
    return false;
  if (Operation *producer = value.getDefiningOp())
    if (needsWholeBatch(producer) || worksOnHeads(producer))
      return false;
  return llvm::none_of(value.getUses(), readsTokenOrder);
}

} // namespace

DenseSet<Value> findValuesInBlockOrder(func::FuncOp forward, func::FuncOp backward) {
  DenseSet<Value> values;
  for (func::FuncOp function : {forward, backward})
    for (Operation &op : function.getOps())
      values.insert_range(llvm::make_filter_range(op.getResults(), allowsBlockOrder));

  DenseMap<Attribute, Value> returned;
  for (auto [index, value] : llvm::enumerate(forward.front().getTerminator()->getOperands()))
    if (const Attribute name = forward.getResultAttr(index, TpoDialect::nameAttrName))
      returned[name] = value;
  for (const BlockArgument argument : backward.getArguments()) {
    const Value saved =
        returned.lookup(backward.getArgAttr(argument.getArgNumber(), TpoDialect::nameAttrName));
    if (values.contains(saved) && allowsBlockOrder(argument))
      values.insert(argument);
    else
      values.erase(saved);
  }
  return values;
}

} // namespace tpo
