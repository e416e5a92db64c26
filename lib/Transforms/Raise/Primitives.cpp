#include "Primitives.h"

#include "Tpo/Ops/MapBody.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"

#include <cmath>
#include <limits>

using namespace mlir;

namespace tpo::raising {

bool isPrimitive(Operation *op) {
  return isa<SplatOp, TileOp, MeanOp, RepeatOp, ColumnsOp, SinusoidOp>(op) ||
         (isa_and_present<arith::ArithDialect, math::MathDialect>(op->getDialect()) &&
          llvm::any_of(op->getResultTypes(), llvm::IsaPred<TensorType>));
}

bool isMappable(Operation *op) {
  if (op == nullptr || !isMapArithmetic(*op))
    return false;
  if (auto select = dyn_cast<arith::SelectOp>(op))
    return isActivation(select.getType()) &&
           isMappable(select.getCondition().getDefiningOp<arith::CmpFOp>());
  return llvm::all_of(op->getOperandTypes(), isActivation);
}

std::optional<double> getSplat(Value value) {
  if (auto splat = value.getDefiningOp<SplatOp>())
    return splat.getValue().convertToDouble();
  return std::nullopt;
}

Value getRowVector(Value value) {
  auto tile = value.getDefiningOp<TileOp>();
  if (tile && getWidth(tile.getVector().getType()) == getWidth(tile.getType()))
    return tile.getVector();
  return {};
}

bool isUniform(Value value) {
  SmallVector<Value> pending{value};
  DenseSet<Value> seen;
  while (!pending.empty()) {
    const Value next = pending.pop_back_val();
    if (!seen.insert(next).second || getSplat(next) || getRowVector(next))
      continue;
    if (!isMappable(next.getDefiningOp()))
      return false;
    llvm::append_range(pending, next.getDefiningOp()->getOperands());
  }
  return true;
}

std::optional<std::pair<Value, double>> matchScaled(Value value) {
  if (auto quotient = value.getDefiningOp<arith::DivFOp>())
    if (const std::optional<double> divisor = getSplat(quotient.getRhs()); divisor && *divisor != 0)
      return std::pair(quotient.getLhs(), 1 / *divisor);
  return matchWithSplat<arith::MulFOp>(value);
}

bool isNormalF32(double number) {
  using Limits = std::numeric_limits<float>;
  return std::abs(number) >= Limits::min() && std::abs(number) <= Limits::max();
}

} // namespace tpo::raising
