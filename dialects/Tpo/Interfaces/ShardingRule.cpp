#include "Tpo/Interfaces/ShardingRule.h"

#include "Tpo/TpoOps.h"

#include "mlir/IR/TypeUtilities.h"
#include "llvm/ADT/SmallVectorExtras.h"
#include "llvm/ADT/StringExtras.h"

using namespace mlir;

#include "Tpo/TpoInterfaces.cpp.inc"

namespace tpo {
namespace {

bool isPartial(Type type) { return getPlacement(type) == Placement::Partial; }

std::string listPlacements(ArrayRef<Placement> placements) {
  return "(" + llvm::join(llvm::map_range(placements, stringifyPlacement), ", ") + ")";
}

std::string describe(const Signature &signature) {
  return listPlacements(signature.operands) + " -> " + stringifyPlacement(signature.result).str();
}

LogicalResult verifyOneElementType(Operation *op, ArrayRef<Type> tensors) {
  const Type element = getElementTypeOrSelf(tensors.front());
  for (const Type type : tensors)
    if (getElementTypeOrSelf(type) != element)
      return op->emitOpError("mixes ") << element << " and " << getElementTypeOrSelf(type)
                                       << "; use one element type, or convert with tpo.map";
  return success();
}

/// Ops of other dialects, such as a return, have no rule of their own to object with.
LogicalResult verifyUsersHaveRules(Value partial) {
  for (OpOperand &use : partial.getUses()) {
    Operation *user = use.getOwner();
    Operation *parent = user->getParentOp();
    const unsigned index = use.getOperandNumber();
    if (isa<FusedYieldOp>(user)) {
      if (index < parent->getNumResults() && failed(verifyUsersHaveRules(parent->getResult(index))))
        return failure();
    } else if (!isa<ShardingOpInterface, InputGradOp, WeightGradOp, PackOp>(user)) {
      return user->emitOpError("uses a partial sum; reduce it first with tpo.all_reduce or "
                               "tpo.reduce_scatter");
    }
  }
  return success();
}

LogicalResult verifyPartialUses(Operation *op, const ShardingRule &rule) {
  const bool acceptsPartial = llvm::any_of(rule.signatures, [](const Signature &signature) {
    return llvm::is_contained(signature.operands, Placement::Partial);
  });
  if (!acceptsPartial && llvm::any_of(op->getOperandTypes(), isPartial))
    return op->emitOpError("uses a partial sum; reduce it first with tpo.all_reduce or "
                           "tpo.reduce_scatter");
  return isPartial(op->getResult(0).getType()) ? verifyUsersHaveRules(op->getResult(0)) : success();
}

LogicalResult verifySignature(Operation *op, const ShardingRule &rule, const Signature &actual) {
  if (llvm::any_of(rule.signatures, [&](const Signature &signature) {
        return signature.operands == actual.operands && signature.result == actual.result;
      }))
    return success();
  return op->emitOpError("cannot compute ")
         << describe(actual) << "; use "
         << llvm::join(llvm::map_range(rule.signatures, describe), " or ");
}

LogicalResult verifyUnits(Operation *op, int64_t run, ArrayRef<Type> tensors) {
  std::optional<int64_t> unit;
  for (const Type type : tensors) {
    const std::optional<FeatureSplit> split = getFeatureSplit(type);
    if (!split)
      continue;
    if (unit && *unit != split->unit)
      return op->emitOpError("splits features in units of both ")
             << *unit << " and " << split->unit << "; use one unit";
    if (split->unit % run != 0)
      return op->emitOpError("works on runs of ")
             << run << " columns, which units of " << split->unit
             << " would cut; use unit = " << run;
    unit = split->unit;
  }
  return success();
}

/// Whether the layouts that `op` has so far leave it a signature that spans the ranks.
bool maySpanRanks(Operation *op, const ShardingRule &rule) {
  const auto allows = [](Type type, Placement placement) {
    return getPlacement(type).value_or(placement) == placement;
  };
  return llvm::any_of(rule.signatures, [&](const Signature &signature) {
    return signature.spansRanks &&
           llvm::all_of_zip(op->getOperands().take_front(signature.operands.size()).getTypes(),
                            signature.operands, allows);
  });
}

} // namespace

LogicalResult verifyLayouts(ShardingOpInterface op) {
  SmallVector<Type> tensors =
      llvm::filter_to_vector(op->getOperandTypes(), llvm::IsaPred<RankedTensorType>);
  const size_t operandCount = tensors.size();
  llvm::copy_if(op->getResultTypes(), std::back_inserter(tensors), llvm::IsaPred<RankedTensorType>);

  const ShardingRule rule = op.getShardingRule();
  const bool mixesTypes = isa<MapOpInterface, CustomCallOp, RouterLoadOp>(*op);
  if ((!mixesTypes && failed(verifyOneElementType(op, tensors))) ||
      failed(verifyPartialUses(op, rule)) ||
      (rule.operandUnits.empty() &&
       failed(verifyUnits(op, maySpanRanks(op, rule) ? 1 : rule.unit, tensors))))
    return failure();

  Signature actual;
  for (const Type type : tensors) {
    const std::optional<Placement> placement = getPlacement(type);
    if (!placement)
      return success();
    actual.operands.push_back(*placement);
  }
  if (!llvm::all_equal(ArrayRef(actual.operands).drop_front(operandCount)))
    return op.emitOpError("has results with different layouts; give them one");
  while (actual.operands.size() > operandCount)
    actual.result = actual.operands.pop_back_val();
  return verifySignature(op, rule, actual);
}

LogicalResult verifyPlacements(Operation *op, ArrayRef<Type> tensors,
                               ArrayRef<SmallVector<Placement, 3>> allowed, int64_t unit) {
  SmallVector<Placement, 3> actual;
  for (const Type type : tensors) {
    const std::optional<Placement> placement = getPlacement(type);
    if (!placement)
      return op->emitOpError("has a tensor with no layout; let --tpo-differentiate write this op");
    actual.push_back(*placement);
  }
  if (!llvm::is_contained(allowed, actual))
    return op->emitOpError("cannot take ")
           << listPlacements(actual) << "; use "
           << llvm::join(llvm::map_range(allowed, listPlacements), " or ");
  return success(succeeded(verifyOneElementType(op, tensors)) &&
                 succeeded(verifyUnits(op, unit, tensors)));
}

LogicalResult verifyRelayout(ShardingOpInterface op) {
  const Type input = op->getOperand(0).getType();
  const Type result = op->getResult(0).getType();
  if (getWidth(input) != getWidth(result))
    return op->emitOpError("has an input ") << getWidth(input) << " wide and a result "
                                            << getWidth(result) << " wide; make them equal";
  const Signature signature = op.getShardingRule().signatures.front();
  if (getPlacement(input) != signature.operands.front() || getPlacement(result) != signature.result)
    return op->emitOpError("turns ")
           << stringifyPlacement(signature.operands.front()) << " into "
           << stringifyPlacement(signature.result) << "; write those layouts in its types";
  return verifyLayouts(op);
}

} // namespace tpo
