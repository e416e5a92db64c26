// The verifiers of the gradient ops.
#include "Tpo/Ops/Shapes.h"
#include "Tpo/TpoOps.h"

using namespace mlir;

namespace tpo {
namespace {

using enum Placement;

/// Checks that `outputGrad` has a part for each of `parameters`, as wide as that has rows.
LogicalResult verifyParts(Operation *op, Value outputGrad, ValueRange parameters) {
  const SmallVector<Type, 3> parts = getParts(outputGrad.getType());
  if (parts.size() != parameters.size())
    return op->emitOpError("has ") << parameters.size() << " parameters for " << parts.size()
                                   << " output gradients; give it one for each";
  for (auto [part, parameter] : llvm::zip_equal(parts, parameters.getTypes()))
    if (failed(verifyWidth(op, "output gradient", part, cast<ShapedType>(parameter).getDimSize(0))))
      return failure();
  return success();
}

/// Both gradients of a stack of linears. `other` is the input or its gradient, and `allowed` lists
/// the placements of an output gradient, a weight and `other`.
LogicalResult verifyProduct(Operation *op, Value outputGrad, ValueRange weights, StringRef role,
                            Type other, ArrayRef<SmallVector<Placement, 3>> allowed) {
  if (failed(verifyParts(op, outputGrad, weights)))
    return failure();
  for (auto [part, weight] : llvm::zip_equal(getParts(outputGrad.getType()), weights.getTypes()))
    if (failed(verifyWidth(op, role, other, getWidth(weight))) ||
        failed(verifyPlacements(op, {part, weight, other}, allowed)))
      return failure();
  return success();
}

LogicalResult verifyTableGrad(Operation *op, Type outputGrad, Type table,
                              const SmallVector<Placement, 3> &placements) {
  if (failed(verifyWidth(op, "output gradient", outputGrad, getWidth(table))))
    return failure();
  return verifyPlacements(op, {outputGrad, table}, placements);
}

} // namespace

LogicalResult InputGradOp::verify() {
  return verifyProduct(*this, getOutputGrad(), getWeights(), "result", getType(),
                       {{Split1, Split0, Partial},
                        {Replicated, Split1, Split1},
                        {Split0, Replicated, Split0},
                        {Partial, Replicated, Partial},
                        {Replicated, Replicated, Replicated}});
}

LogicalResult WeightGradOp::verify() {
  return verifyProduct(*this, getOutputGrad(), getWeights(), "input", getInput().getType(),
                       {{Split1, Split0, Replicated},
                        {Replicated, Split1, Split1},
                        {Split0, Replicated, Split0},
                        {Partial, Replicated, Replicated},
                        {Replicated, Replicated, Partial}});
}

LogicalResult BiasGradOp::verify() {
  if (failed(verifyParts(*this, getOutputGrad(), getBiases())))
    return failure();
  for (auto [part, bias] :
       llvm::zip_equal(getParts(getOutputGrad().getType()), getBiases().getTypes())) {
    // The gradient is f32, whatever the bias holds.
    const Type layout = cast<ShapedType>(bias).clone(cast<ShapedType>(part).getElementType());
    if (failed(verifyPlacements(*this, {part, layout}, {{Split1, Split0}, {Split0, Replicated}})))
      return failure();
  }
  return success();
}

LogicalResult NormGradOp::verify() {
  const Type weight = getWeight().getType();
  if (failed(verifyNorm(*this, getInput(), getWeight(), getEpsilon(), getOffset())))
    return failure();
  if (getCentered()) {
    if (failed(verifyWidth(*this, "weight", weight, getWidth(getType()))))
      return failure();
    return verifyPlacements(*this, {getType(), weight}, {{Split0, Replicated}});
  }
  if (getBias())
    return emitOpError("has a bias, which only a layer norm has; mark it centered");
  if (spansRanks() && getWidth(weight) == getWidth(getType()))
    return verifyPlacements(*this, {getType(), weight}, {{Split1, Split0}});
  return verifyPlacements(*this, {getType(), weight}, {{Split0, Replicated}, {Split1, Replicated}},
                          getWidth(weight));
}

LogicalResult RotaryGradOp::verify() {
  const int64_t headDim = getHeadDimAttr().getInt();
  if (failed(verifyRotary(*this, getOutputGrad(), headDim, getRotaryDim(), getBase(),
                          getScalingAttr())))
    return failure();
  return verifyPlacements(*this, getType(), {{Replicated}, {Split1}}, headDim);
}

LogicalResult AttentionGradOp::verify() {
  const int64_t headDim = getHeadDimAttr().getInt();
  if (failed(verifyAttention(*this, getQuery(), getKey(), getStats(), headDim)) ||
      failed(verifyScores(*this, getScaleAttr(), getSoftCapAttr())))
    return failure();
  return verifyPlacements(*this, {getQuery().getType(), getKey().getType()}, {{Split1, Split1}},
                          headDim);
}

LogicalResult CrossEntropyGradOp::verify() {
  return verifyPlacements(*this, getType(), {{Split1}, {Replicated}});
}

LogicalResult EmbeddingGradOp::verify() {
  return verifyTableGrad(*this, getOutputGrad().getType(), getTable().getType(),
                         {Replicated, Split0});
}

LogicalResult PositionsGradOp::verify() {
  return verifyTableGrad(*this, getOutputGrad().getType(), getTable().getType(),
                         {Split0, Replicated});
}

} // namespace tpo
