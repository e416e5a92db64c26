// Activation functions that are written out. SiLU and both GELUs are x times a function of x.
#include "Patterns.h"
#include "Primitives.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"

#include <cmath>
#include <numbers>

using namespace mlir;

namespace tpo::raising {
namespace {

/// Deeper than any spelling of these functions. The work can double with each level.
constexpr int maxActivationDepth = 8;

/// Authors round constants such as sqrt(2) to as few as six digits.
bool isAbout(double given, double exact) {
  return std::abs(given - exact) <= 5e-6 * std::abs(exact);
}

/// The coefficients, from the constant up.
using Cubic = std::array<double, 4>;

std::optional<Cubic> multiplyCubics(const Cubic &lhs, const Cubic &rhs) {
  Cubic product{};
  for (const auto [i, a] : llvm::enumerate(lhs))
    for (const auto [j, b] : llvm::enumerate(rhs)) {
      if (i + j < product.size())
        product[i + j] += a * b;
      else if (a * b != 0)
        return std::nullopt;
    }
  return product;
}

/// `value` as a polynomial in `x`.
std::optional<Cubic> matchCubic(Value value, Value x, int depth = 0) {
  if (value == x)
    return Cubic{0, 1};
  if (const std::optional<double> constant = getSplat(value))
    return Cubic{*constant};
  if (depth == maxActivationDepth)
    return std::nullopt;
  if (const auto scaled = matchScaled(value)) {
    const std::optional<Cubic> cubic = matchCubic(scaled->first, x, depth + 1);
    return cubic ? multiplyCubics(*cubic, {scaled->second}) : std::nullopt;
  }
  Operation *op = value.getDefiningOp();
  if (!isa_and_present<arith::AddFOp, arith::MulFOp>(op))
    return std::nullopt;
  std::optional<Cubic> lhs = matchCubic(op->getOperand(0), x, depth + 1);
  const std::optional<Cubic> rhs = matchCubic(op->getOperand(1), x, depth + 1);
  if (!lhs || !rhs)
    return std::nullopt;
  if (isa<arith::MulFOp>(op))
    return multiplyCubics(*lhs, *rhs);
  llvm::transform(llvm::seq(lhs->size()), lhs->begin(),
                  [&](size_t power) { return (*lhs)[power] + (*rhs)[power]; });
  return lhs;
}

/// Whether `value` is `1 + Function(argument(x))`.
template <typename Function>
bool isOnePlus(Value value, Value x, const Cubic &argument) {
  const auto sum = matchWithSplat<arith::AddFOp>(value);
  auto function = sum && sum->second == 1 ? sum->first.getDefiningOp<Function>() : nullptr;
  const std::optional<Cubic> cubic = function ? matchCubic(function.getOperand(), x) : std::nullopt;
  return cubic && llvm::all_of_zip(*cubic, argument, isAbout);
}

/// The activation of `x` that equals `coefficient * x * factor`.
std::optional<plan::Activation> matchFunction(double coefficient, Value x, Value factor) {
  if (auto sigmoid = factor.getDefiningOp<ActivateOp>())
    if (coefficient == 1 && sigmoid.getFunction() == "sigmoid" && sigmoid.getInput() == x &&
        !sigmoid.getMultiplier())
      return plan::Activation::Silu;
  if (coefficient != 0.5)
    return std::nullopt;
  if (isOnePlus<math::ErfOp>(factor, x, {0, 1 / std::numbers::sqrt2}))
    return plan::Activation::Gelu;
  constexpr double slope = std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
  if (isOnePlus<math::TanhOp>(factor, x, {0, slope, 0, slope * 0.044715}))
    return plan::Activation::GeluTanh;
  return std::nullopt;
}

/// A product, however it is bracketed. A value with other uses, as `x` has, stays one factor.
struct FlatProduct {
  void multiplyBy(Value value, int depth = 0) {
    if (depth > 0 && (!value.hasOneUse() || depth == maxActivationDepth))
      return factors.push_back(value);
    if (const auto scaled = matchScaled(value)) {
      coefficient *= scaled->second;
      return multiplyBy(scaled->first, depth + 1);
    }
    auto product = value.getDefiningOp<arith::MulFOp>();
    if (!product)
      return factors.push_back(value);
    multiplyBy(product.getLhs(), depth + 1);
    multiplyBy(product.getRhs(), depth + 1);
  }

  double coefficient = 1;
  SmallVector<Value> factors;
};

/// A third factor becomes the multiplier, wherever it stands in the product.
template <typename Outermost>
LogicalResult raiseActivation(Outermost op, PatternRewriter &rewriter) {
  FlatProduct product;
  product.multiplyBy(op);
  const ArrayRef<Value> factors = product.factors;
  if (factors.size() > 3 || !isActivation(op.getType()) || llvm::any_of(factors, isUniform))
    return failure();
  for (const auto [i, x] : llvm::enumerate(factors))
    for (const auto [j, factor] : llvm::enumerate(factors))
      if (const auto function = matchFunction(product.coefficient, x, factor); function && i != j) {
        const Value multiplier = factors.size() == 3 ? factors[3 - i - j] : Value();
        rewriter.replaceOpWithNewOp<ActivateOp>(op, op.getType(), x, multiplier, *function);
        return success();
      }
  return failure();
}

LogicalResult raiseSoftCap(arith::MulFOp op, PatternRewriter &rewriter) {
  const auto outer = matchScaled(op);
  auto tanh = outer ? outer->first.getDefiningOp<math::TanhOp>() : nullptr;
  const auto inner = tanh ? matchScaled(tanh.getOperand()) : std::nullopt;
  if (!inner || isUniform(inner->first))
    return failure();
  const double cap = outer->second;
  if (cap < 0 || !isNormalF32(cap) || static_cast<float>(cap * inner->second) != 1)
    return rewriter.notifyMatchFailure(op, "the factors around tanh are not 1 / cap and cap");
  rewriter.replaceOpWithNewOp<SoftCapOp>(op, op.getType(), inner->first, APFloat(cap));
  return success();
}

} // namespace

void populateActivationPatterns(RewritePatternSet &patterns) {
  patterns.add(raiseActivation<arith::MulFOp>)
      .add(raiseActivation<arith::DivFOp>)
      .add(raiseSoftCap);
}

} // namespace tpo::raising
