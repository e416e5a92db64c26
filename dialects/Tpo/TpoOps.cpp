// Verifiers and folders.
#include "Tpo/TpoOps.h"

#include <cmath>

using namespace mlir;

namespace tpo {
namespace {

LogicalResult verifyWidth(Operation *op, StringRef role, Value value, int64_t expected) {
  const int64_t width = getWidth(value.getType());
  if (width == expected)
    return success();
  return op->emitOpError("expects its ") << role << " to be " << expected << " wide, not " << width;
}

LogicalResult verifyWholeHeads(Operation *op, StringRef role, Value value, int64_t headDim) {
  const int64_t width = getWidth(value.getType());
  if (width % headDim == 0)
    return success();
  return op->emitOpError("expects head_dim = ")
         << headDim << " to divide the width of its " << role << ", " << width;
}

/// Ends the verifier of an op whose result has its first operand's shape.
LogicalResult verifyResultAndLayouts(ShardingOpInterface op) {
  if (failed(verifyWidth(op, "result", op->getResult(0), getWidth(op->getOperand(0).getType()))))
    return failure();
  return verifyLayouts(op);
}

} // namespace

LogicalResult ParameterOp::verify() {
  if (getName().empty())
    return emitOpError("has an empty name; use the tensor's name in the checkpoint");
  return success();
}

LogicalResult LinearOp::verify() {
  const RankedTensorType weight = getWeight().getType();
  if (failed(verifyWidth(*this, "input", getInput(), weight.getDimSize(1))) ||
      failed(verifyWidth(*this, "result", getResult(), weight.getDimSize(0))))
    return failure();
  return verifyLayouts(*this);
}

LogicalResult BiasOp::verify() {
  if (failed(verifyWidth(*this, "bias", getBias(), getWidth(getInput().getType()))))
    return failure();
  if (getPlacement(getInput().getType()) == Placement::Partial)
    return emitOpError("comes before its input's reduction, so every rank would add the bias; move "
                       "it after the tpo.all_reduce or tpo.reduce_scatter");
  return verifyResultAndLayouts(*this);
}

LogicalResult AddOp::verify() {
  if (failed(verifyWidth(*this, "second operand", getRhs(), getWidth(getLhs().getType()))))
    return failure();
  return verifyResultAndLayouts(*this);
}

LogicalResult RmsNormOp::verify() {
  const int64_t width = getWidth(getInput().getType());
  const int64_t run = getWidth(getWeight().getType());
  if (width % run != 0)
    return emitOpError("expects the length of its weight, ")
           << run << ", to divide the width of its input, " << width;
  const double epsilon = getEpsilon().convertToDouble();
  if (!std::isfinite(epsilon) || epsilon < 0)
    return emitOpError("expects epsilon to be finite and not negative");
  return verifyResultAndLayouts(*this);
}

LogicalResult ActivateOp::verify() {
  if (getMultiplier() &&
      failed(verifyWidth(*this, "multiplier", getMultiplier(), getWidth(getInput().getType()))))
    return failure();
  return verifyResultAndLayouts(*this);
}

LogicalResult RotaryOp::verify() {
  const int64_t headDim = getHeadDimAttr().getInt();
  if (headDim % 2 != 0)
    return emitOpError("rotates pairs of columns, so head_dim must be even, not ") << headDim;
  if (failed(verifyWholeHeads(*this, "input", getInput(), headDim)))
    return failure();
  const double base = getBase().convertToDouble();
  if (!std::isfinite(base) || base <= 0)
    return emitOpError("expects base to be finite and positive");
  return verifyResultAndLayouts(*this);
}

LogicalResult AttentionOp::verify() {
  const int64_t headDim = getHeadDimAttr().getInt();
  if (failed(verifyWholeHeads(*this, "query", getQuery(), headDim)) ||
      failed(verifyWholeHeads(*this, "key", getKey(), headDim)) ||
      failed(verifyWidth(*this, "value", getValue(), getWidth(getKey().getType()))))
    return failure();
  const int64_t heads = getWidth(getQuery().getType()) / headDim;
  const int64_t kvHeads = getWidth(getKey().getType()) / headDim;
  if (heads % kvHeads != 0)
    return emitOpError("expects its ")
           << kvHeads << " KV heads to divide its " << heads << " query heads";
  // Larger units would deal a rank query heads whose KV head lies on another rank.
  if (const auto split = getFeatureSplit(getQuery().getType()); split && split->unit != headDim)
    return emitOpError("is split head by head, not in units of ")
           << split->unit << "; use unit = " << headDim;
  return verifyResultAndLayouts(*this);
}

OpFoldResult LocalRowsOp::fold(FoldAdaptor /*adaptor*/) {
  if (auto gather = getInput().getDefiningOp<AllGatherOp>())
    return gather.getInput();
  return {};
}

} // namespace tpo
