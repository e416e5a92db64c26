// The verifiers and sharding rules of the ops that the runtime cannot run yet.
#include "Tpo/Ops/Shapes.h"
#include "Tpo/TpoOps.h"

using namespace mlir;

namespace tpo {
namespace {

using enum Placement;

LogicalResult verifyTopK(Operation *op, IntegerAttr topK, Value scores) {
  if (topK.getInt() <= getWidth(scores.getType()))
    return success();
  return op->emitOpError("picks ")
         << topK.getInt() << " of " << getWidth(scores.getType()) << " experts; lower top_k";
}

} // namespace

LogicalResult refuseAdviceOnlyOps(Operation *root) {
  const WalkResult walk = root->walk([](Operation *op) -> WalkResult {
    if (!op->hasTrait<AdviceOnly>())
      return WalkResult::advance();
    return emitError(op->getLoc(), "'")
           << op->getName()
           << "' is not supported by the runtime; remove it, or use `tpo advise` on its model";
  });
  return failure(walk.wasInterrupted());
}

LogicalResult AdjustedAttentionOp::verify() {
  const int64_t headDim = getHeadDimAttr().getInt();
  if (failed(verifyAttention(*this, getQuery(), getKey(), /*stats=*/{}, headDim)) ||
      failed(verifyWidth(*this, "value", getValue().getType(), getWidth(getKey().getType()))) ||
      (getSinks() && failed(verifyWidth(*this, "vector of sinks", getSinks().getType(),
                                        getWidth(getQuery().getType()) / headDim))))
    return failure();
  return verifyResultAndLayouts(*this);
}

ShardingRule AdjustedAttentionOp::getShardingRule() {
  Signature signature = {{Split1, Split1, Split1}, Split1};
  if (getSinks())
    signature.operands.push_back(Replicated);
  return {.signatures = {signature},
          .unit = getHeadDimAttr().getInt(),
          .copyableOperands = {getKeyMutable().getOperandNumber(),
                               getValueMutable().getOperandNumber()}};
}

LogicalResult AdjustedAttentionOp::checkRankCount(int64_t tp) {
  const int64_t headDim = getHeadDimAttr().getInt();
  return checkHeadSplit(getLoc(), getWidth(getQuery().getType()) / headDim,
                        getWidth(getKey().getType()) / headDim, tp);
}

LogicalResult LatentAttentionOp::verify() {
  const int64_t heads = getHeadsAttr().getInt();
  const int64_t queryWidth = getWidth(getQuery().getType());
  const int64_t rotaryDim = getWidth(getRotaryKey().getType());
  if (queryWidth % heads != 0 || getWidth(getType()) % heads != 0 || queryWidth / heads < rotaryDim)
    return emitOpError("expects its query and its result to hold ")
           << heads << " whole heads, and a query to be at least as wide as the rotary key";
  if (failed(verifyWidth(*this, "second operand", getKeyValue().getType(),
                         queryWidth - (heads * rotaryDim) + getWidth(getType()))))
    return failure();
  return verifyLayouts(*this);
}

ShardingRule LatentAttentionOp::getShardingRule() {
  return {.signatures = {{{Split1, Split1, Replicated}, Split1}}};
}

LogicalResult LatentAttentionOp::checkRankCount(int64_t tp) {
  return checkHeadSplit(getLoc(), getHeadsAttr().getInt(), getHeadsAttr().getInt(), tp);
}

LogicalResult RouteOp::verify() {
  if (failed(verifyTopK(*this, getTopKAttr(), getScores())))
    return failure();
  return verifyResultAndLayouts(*this);
}

ShardingRule RouteOp::getShardingRule() { return {.signatures = {{{Split0}, Split0}}}; }

LogicalResult ExpertsOp::verify() {
  const int64_t experts = getWidth(getRouting().getType());
  const int64_t hidden = getWidth(getInput().getType());
  const int64_t ungatedRows = experts * getWidth(getDown().getType());
  const int64_t upRows = getUp().getType().getDimSize(0);
  const int64_t downRows = getDown().getType().getDimSize(0);
  if (failed(verifyTopK(*this, getTopKAttr(), getRouting())) ||
      failed(verifyWidth(*this, "first weight", getUp().getType(), hidden)))
    return failure();
  if ((upRows != ungatedRows && upRows != 2 * ungatedRows) || downRows != experts * hidden)
    return emitOpError("has ") << experts << " experts; give its first weight " << ungatedRows
                               << " or " << 2 * ungatedRows << " rows, and its second "
                               << experts * hidden;
  if (!getBiases().empty() &&
      !llvm::equal(llvm::map_range(getBiases().getTypes(), getWidth), std::array{upRows, downRows}))
    return emitOpError("expects no biases, or two of lengths ") << upRows << " and " << downRows;
  return verifyResultAndLayouts(*this);
}

ShardingRule ExpertsOp::getShardingRule() {
  Signature signature = {{Split0, Split0}, Split0};
  signature.operands.resize(getNumOperands(), Replicated);
  return {.signatures = {signature}};
}

} // namespace tpo
