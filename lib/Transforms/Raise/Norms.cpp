// RMS norm is a product of three factors: x, (mean(x * x) + epsilon) ^ -1/2 and a weight. LayerNorm
// is the RMS norm of a centred row.
#include "Patterns.h"
#include "Primitives.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"

#include <cmath>

using namespace mlir;

namespace tpo::raising {
namespace {

struct Power {
  Value base;
  double exponent = 1;
};

struct Norm {
  Value input;
  Value weight;
  double epsilon = 0;
  double offset = 0;
};

/// The two factors of a product or a quotient, or none.
SmallVector<Power, 3> getFactors(Power power) {
  Operation *op = power.base.getDefiningOp();
  if (!isa_and_present<arith::MulFOp, arith::DivFOp>(op))
    return {};
  return {{op->getOperand(0), power.exponent},
          {op->getOperand(1), isa<arith::DivFOp>(op) ? -power.exponent : power.exponent}};
}

/// A repeat commutes with every element-wise op, so it may stand anywhere after the mean.
Value skipRepeats(Value value) {
  while (auto repeat = value.getDefiningOp<RepeatOp>())
    value = repeat.getInput();
  return value;
}

/// Moves roots and reciprocals into the exponent.
Power skipRoots(Power power) {
  while (true) {
    power.base = skipRepeats(power.base);
    if (auto root = power.base.getDefiningOp<math::SqrtOp>())
      power = {root.getOperand(), power.exponent / 2};
    else if (auto inverseRoot = power.base.getDefiningOp<math::RsqrtOp>())
      power = {inverseRoot.getOperand(), -power.exponent / 2};
    else if (auto quotient = power.base.getDefiningOp<arith::DivFOp>();
             quotient && getSplat(quotient.getLhs()) == 1)
      power = {quotient.getRhs(), -power.exponent};
    else
      return power;
  }
}

/// `value` as something plus a constant, which may be 0.
std::pair<Value, double> splitOffset(Value value) {
  return matchWithSplat<arith::AddFOp>(value).value_or(std::pair(value, 0.0));
}

std::optional<Norm> matchNorm(Power input, Power scale, Power weight) {
  scale = skipRoots(scale);
  if (input.exponent != 1 || scale.exponent != -0.5 || weight.exponent != 1)
    return std::nullopt;
  const auto [meanSquare, epsilon] = splitOffset(scale.base);
  const auto [tiled, offset] = splitOffset(weight.base);
  auto mean = skipRepeats(meanSquare).getDefiningOp<MeanOp>();
  auto tile = tiled.getDefiningOp<TileOp>();
  if (!mean || !tile || epsilon < 0 || !std::isfinite(epsilon) || !std::isfinite(offset))
    return std::nullopt;
  auto square = mean.getInput().getDefiningOp<arith::MulFOp>();
  if (!square || square.getLhs() != input.base || square.getRhs() != input.base)
    return std::nullopt;
  // The op takes the length of a run from its weight.
  const int64_t run = getWidth(input.base.getType()) / getWidth(mean.getType());
  if (getWidth(tile.getVector().getType()) != run)
    return std::nullopt;
  return Norm{input.base, tile.getVector(), epsilon, offset};
}

/// Tries both ways to bracket three factors, and every order of them.
std::optional<Norm> findNorm(Value product) {
  const SmallVector<Power, 3> sides = getFactors({product});
  for (const unsigned side : {0, 1}) {
    SmallVector<Power, 3> factors = getFactors(sides[side]);
    if (factors.empty())
      continue;
    factors.push_back(sides[1 - side]);
    std::array order{0, 1, 2};
    do {
      if (auto norm = matchNorm(factors[order[0]], factors[order[1]], factors[order[2]]))
        return norm;
    } while (std::ranges::next_permutation(order).found);
  }
  return std::nullopt;
}

/// `x` if `value` is `x` less the mean of its whole row, or null.
Value matchCentred(Value value) {
  auto difference = value.getDefiningOp<arith::SubFOp>();
  auto mean = difference ? skipRepeats(difference.getRhs()).getDefiningOp<MeanOp>() : nullptr;
  if (mean && mean.getInput() == difference.getLhs() && getWidth(mean.getType()) == 1)
    return mean.getInput();
  return {};
}

template <typename Product>
LogicalResult raiseNorm(Product op, PatternRewriter &rewriter) {
  const std::optional<Norm> norm = findNorm(op);
  if (!norm)
    return rewriter.notifyMatchFailure(op, "not a value times its inverse RMS and a weight");
  const Value uncentred = matchCentred(norm->input);
  const APFloat epsilon(norm->epsilon);
  if (uncentred && norm->offset == 0 && getWidth(norm->weight.getType()) == getWidth(op.getType()))
    rewriter.replaceOpWithNewOp<LayerNormOp>(op, op.getType(), uncentred, norm->weight,
                                             /*bias=*/Value(), epsilon);
  else
    rewriter.replaceOpWithNewOp<RmsNormOp>(op, op.getType(), norm->input, norm->weight, epsilon,
                                           norm->offset);
  return success();
}

LogicalResult joinNormBias(arith::AddFOp op, PatternRewriter &rewriter) {
  for (const unsigned side : {0, 1}) {
    auto norm = op->getOperand(side).getDefiningOp<LayerNormOp>();
    const Value bias = getRowVector(op->getOperand(1 - side));
    if (!norm || norm.getBias() || !norm->hasOneUse() || !bias)
      continue;
    rewriter.replaceOpWithNewOp<LayerNormOp>(op, op.getType(), norm.getInput(), norm.getWeight(),
                                             bias, norm.getEpsilonAttr());
    rewriter.eraseOp(norm);
    return success();
  }
  return failure();
}

} // namespace

void populateNormPatterns(RewritePatternSet &patterns) {
  patterns.add(raiseNorm<arith::MulFOp>).add(raiseNorm<arith::DivFOp>).add(joinNormBias);
}

} // namespace tpo::raising
