// The verifiers and folders of a model's ops.
#include "Tpo/TpoOps.h"

#include "Tpo/Ops/Shapes.h"

using namespace mlir;

namespace tpo {

LogicalResult ParameterOp::verify() {
  if (getName().empty())
    return emitOpError("has an empty name; use the tensor's name in the checkpoint");
  if (getGradient() == Gradient::None)
    return emitOpError("has a gradient that is local or summed; for none, leave it out");
  if (getFrozen() && getGradient())
    return emitOpError("is frozen and has a gradient; keep one of the two");
  const SourceAttr source = getSourceAttr();
  if (source && getType().getDimSize(0) > source.getStoredRows() - source.getFirstRow())
    return emitOpError("takes ") << getType().getDimSize(0) << " rows from row "
                                 << source.getFirstRow() << " of " << source.getStoredRows()
                                 << "; correct first_row or stored_rows";
  if (source && source.getTransposed() && isVector(getType()))
    return emitOpError("is a vector, which cannot be transposed; leave that out of its source");
  return success();
}

LogicalResult LinearOp::verify() {
  const RankedTensorType weight = getWeight().getType();
  if (failed(verifyWidth(*this, "input", getInput().getType(), weight.getDimSize(1))) ||
      failed(verifyWidth(*this, "result", getResult().getType(), weight.getDimSize(0))))
    return failure();
  if ((getAddend() || getScale() != 1) && !getPlacement(getType()))
    return emitOpError("has no layout, so it takes neither times nor plus; write a tpo.scale and "
                       "a tpo.add");
  return verifyLayouts(*this);
}

LogicalResult BiasOp::verify() {
  if (failed(verifyWidth(*this, "bias", getBias().getType(), getWidth(getInput().getType()))))
    return failure();
  if (getPlacement(getInput().getType()) == Placement::Partial)
    return emitOpError("comes before its input's reduction, so every rank would add the bias; move "
                       "it after the tpo.all_reduce or tpo.reduce_scatter");
  return verifyResultAndLayouts(*this);
}

LogicalResult AddOp::verify() {
  if (failed(
          verifyWidth(*this, "second operand", getRhs().getType(), getWidth(getLhs().getType()))))
    return failure();
  return verifyResultAndLayouts(*this);
}

LogicalResult RmsNormOp::verify() {
  if (failed(verifyNorm(*this, getInput(), getWeight(), getEpsilon(), getOffset())))
    return failure();
  return verifyResultAndLayouts(*this);
}

LogicalResult LayerNormOp::verify() {
  const int64_t width = getWidth(getInput().getType());
  if (failed(verifyWidth(*this, "weight", getWeight().getType(), width)) ||
      (getBias() && failed(verifyWidth(*this, "bias", getBias().getType(), width))) ||
      failed(verifyNorm(*this, getInput(), getWeight(), getEpsilon())))
    return failure();
  return verifyResultAndLayouts(*this);
}

LogicalResult RotaryOp::verify() {
  if (failed(verifyRotary(*this, getInput(), getHeadDimAttr().getInt(), getRotaryDim(), getBase(),
                          getScalingAttr())))
    return failure();
  return verifyResultAndLayouts(*this);
}

LogicalResult AttentionOp::verify() {
  if (failed(verifyAttention(*this, getQuery(), getKey(), getStats(), getHeadDimAttr().getInt())) ||
      failed(verifyScores(*this, getScaleAttr(), getSoftCapAttr())) ||
      failed(verifyWidth(*this, "value", getValue().getType(), getWidth(getKey().getType()))))
    return failure();
  return verifyResultAndLayouts(*this);
}

LogicalResult EmbeddingOp::verify() {
  if (failed(verifyWidth(*this, "result", getType(), getWidth(getTable().getType()))))
    return failure();
  return verifyLayouts(*this);
}

LogicalResult PositionsOp::verify() {
  if (failed(verifyWidth(*this, "result", getType(), getWidth(getTable().getType()))))
    return failure();
  return verifyLayouts(*this);
}

LogicalResult CrossEntropyOp::verify() { return verifyLayouts(*this); }

LogicalResult LossSumOp::verify() {
  if (auto losses = getLosses().getDefiningOp<CrossEntropyOp>();
      losses && losses.getLabels() != getLabels())
    return emitOpError(
        "counts other labels than its tpo.cross_entropy read; pass the same to both");
  return success();
}

LogicalResult PackOp::verify() {
  if (!llvm::equal(getType().getTypes(), getParts().getTypes()))
    return emitOpError("expects its result to be a tuple of its operands' types");
  if (getPlacement(getParts().front().getType()) == Placement::Partial &&
      !llvm::all_of(getResult().getUsers(), llvm::IsaPred<InputGradOp, WeightGradOp>))
    return emitOpError("uses a partial sum; reduce it first with tpo.all_reduce or "
                       "tpo.reduce_scatter");
  return success();
}

LogicalResult UnpackOp::verify() {
  if (!llvm::equal(getInput().getType().getTypes(), getResultTypes()))
    return emitOpError("expects its results to have the types in its tuple");
  return success();
}

LogicalResult CopyOp::verify() {
  using enum Placement;
  return verifyPlacements(*this, getType(), {{Replicated}, {Split0}, {Split1}});
}

OpFoldResult LocalRowsOp::fold(FoldAdaptor /*adaptor*/) {
  if (auto gather = getInput().getDefiningOp<AllGatherOp>())
    return gather.getInput();
  return {};
}

} // namespace tpo
