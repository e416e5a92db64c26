// Sums and products that other kernels can take in: a gate and a bias in a GEMM's epilogue, and a
// residual in a reduction.
#include "Patterns.h"
#include "Primitives.h"

#include "mlir/Dialect/Arith/IR/Arith.h"

using namespace mlir;

namespace tpo::raising {
namespace {

/// A value that only element-wise ops read is better left to their map, where it needs no buffer.
bool needsBuffer(Operation *op) {
  return isMappable(op) && !llvm::all_of(op->getUsers(), isMappable);
}

/// The result of a LoRA adapter, which --tpo-absorb-adapters looks for in a scale and an add.
bool isLowRank(Value value) {
  if (auto scale = value.getDefiningOp<ScaleOp>())
    value = scale.getInput();
  auto up = value.getDefiningOp<LinearOp>();
  return up && up.getInput().getDefiningOp<LinearOp>();
}

LogicalResult joinGate(arith::MulFOp op, PatternRewriter &rewriter) {
  for (const unsigned side : {0, 1}) {
    auto gate = op->getOperand(side).getDefiningOp<ActivateOp>();
    const Value multiplier = op->getOperand(1 - side);
    if (!gate || gate.getMultiplier() || !gate->hasOneUse() || isUniform(multiplier))
      continue;
    rewriter.replaceOpWithNewOp<ActivateOp>(op, op.getType(), gate.getInput(), multiplier,
                                            gate.getFunctionAttr());
    rewriter.eraseOp(gate);
    return success();
  }
  return failure();
}

LogicalResult raiseBias(arith::AddFOp op, PatternRewriter &rewriter) {
  for (const unsigned side : {0, 1}) {
    const Value input = op->getOperand(side);
    const Value bias = getRowVector(op->getOperand(1 - side));
    if (!bias || isUniform(input) || !(needsBuffer(op) || input.getDefiningOp<LinearOp>()))
      continue;
    rewriter.replaceOpWithNewOp<BiasOp>(op, op.getType(), input, bias);
    return success();
  }
  return failure();
}

LogicalResult raiseAdd(arith::AddFOp op, PatternRewriter &rewriter) {
  if (!(needsBuffer(op) || llvm::any_of(op->getOperands(), isLowRank)) ||
      llvm::any_of(op->getOperands(), isUniform))
    return failure();
  rewriter.replaceOpWithNewOp<AddOp>(op, op.getType(), op.getLhs(), op.getRhs());
  return success();
}

template <typename Product>
LogicalResult raiseScale(Product op, PatternRewriter &rewriter) {
  const auto scaled = matchScaled(op);
  if (!scaled || !isNormalF32(scaled->second) || !(needsBuffer(op) || isLowRank(scaled->first)) ||
      isUniform(scaled->first))
    return failure();
  rewriter.replaceOpWithNewOp<ScaleOp>(op, op.getType(), scaled->first, APFloat(scaled->second));
  return success();
}

} // namespace

void populateShortFormPatterns(RewritePatternSet &patterns) {
  patterns.add(joinGate)
      .add(raiseBias)
      .add(raiseAdd)
      .add(raiseScale<arith::MulFOp>)
      .add(raiseScale<arith::DivFOp>);
}

} // namespace tpo::raising
