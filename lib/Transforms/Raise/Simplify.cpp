// Identities and constant powers. MLIR's folders do not see through a tpo.splat, which is no
// attribute since its shape is dynamic.
#include "Patterns.h"
#include "Primitives.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"

#include <cmath>

using namespace mlir;

namespace tpo::raising {
namespace {

constexpr int maxExpandedPower = 8;

template <typename Binary, int Identity>
LogicalResult dropIdentity(Binary op, PatternRewriter &rewriter) {
  if (getSplat(op.getRhs()) == Identity)
    rewriter.replaceOp(op, op.getLhs());
  else if (Binary::template hasTrait<OpTrait::IsCommutative>() && getSplat(op.getLhs()) == Identity)
    rewriter.replaceOp(op, op.getRhs());
  else
    return failure();
  return success();
}

LogicalResult simplifyRepeat(RepeatOp op, PatternRewriter &rewriter) {
  if (op.getInput().getType() == op.getType())
    rewriter.replaceOp(op, op.getInput());
  else if (auto splat = op.getInput().getDefiningOp<SplatOp>())
    rewriter.replaceOpWithNewOp<SplatOp>(op, op.getType(), splat.getValueAttr());
  else
    return failure();
  return success();
}

/// Columns that put the parts of one value back where they were, or that never moved them.
LogicalResult dropUnmovedColumns(ColumnsOp op, PatternRewriter &rewriter) {
  Value whole;
  for (const int64_t column : llvm::seq(getWidth(op.getType()))) {
    auto [source, sourceColumn] = op.getSource(column);
    if (auto part = source.getDefiningOp<ColumnsOp>())
      std::tie(source, sourceColumn) = part.getSource(sourceColumn);
    if (sourceColumn != column || source.getType() != op.getType() || (whole && source != whole))
      return failure();
    whole = source;
  }
  rewriter.replaceOp(op, whole);
  return success();
}

LogicalResult useRoot(math::PowFOp op, PatternRewriter &rewriter) {
  const std::optional<double> exponent = getSplat(op.getRhs());
  if (exponent == 0.5)
    rewriter.replaceOpWithNewOp<math::SqrtOp>(op, op.getLhs());
  else if (exponent == -0.5)
    rewriter.replaceOpWithNewOp<math::RsqrtOp>(op, op.getLhs());
  else
    return failure();
  return success();
}

/// A product is cheaper than a power, and it and its derivative hold for a negative base.
LogicalResult expandWholePower(math::PowFOp op, PatternRewriter &rewriter) {
  const double exponent = getSplat(op.getRhs()).value_or(0);
  if (exponent == 0 || exponent != std::trunc(exponent) || std::abs(exponent) > maxExpandedPower)
    return failure();
  Value power = op.getLhs();
  for (int factors = 1; factors < std::abs(exponent); ++factors)
    power = arith::MulFOp::create(rewriter, op.getLoc(), power, op.getLhs());
  if (exponent < 0) {
    const Value one = SplatOp::create(rewriter, op.getLoc(), op.getType(), APFloat(1.0));
    power = arith::DivFOp::create(rewriter, op.getLoc(), one, power);
  }
  rewriter.replaceOp(op, power);
  return success();
}

} // namespace

void populateSimplifyPatterns(RewritePatternSet &patterns) {
  patterns.add(dropIdentity<arith::AddFOp, 0>)
      .add(dropIdentity<arith::SubFOp, 0>)
      .add(dropIdentity<arith::MulFOp, 1>)
      .add(dropIdentity<arith::DivFOp, 1>)
      .add(simplifyRepeat)
      .add(dropUnmovedColumns)
      .add(useRoot)
      .add(expandWholePower);
}

} // namespace tpo::raising
