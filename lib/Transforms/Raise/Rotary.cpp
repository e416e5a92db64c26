// Finds what an expression does to each column, and then the tpo.rotary that does the same.
#include "plan/Rotary.h"
#include "ColumnTerms.h"
#include "Patterns.h"
#include "Primitives.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "llvm/ADT/SetVector.h"

#include <cmath>
#include <limits>

using namespace mlir;

namespace tpo::raising {
namespace {

/// The op needs a base even where no frequency follows from it.
constexpr double unusedBase = 1e4;

/// Column `c` becomes `amplitude * (x[c] * cos(angle) + x[partner] * sin(angle))`, where the angle
/// is the position times `frequency`. As it is by default, it stands for a column that is kept.
struct Turn {
  std::optional<int64_t> partner;
  double frequency = 0;
  double amplitude = 1;

  bool operator==(const Turn &) const = default;
};

struct Rotation {
  [[nodiscard]] int64_t getRotaryDim() const { return 2 * std::ssize(frequencies); }

  /// What tpo.rotary does.
  [[nodiscard]] Turn getTurn(int64_t column) const {
    const int64_t pairs = std::ssize(frequencies);
    const int64_t inHead = column % headDim;
    if (inHead >= getRotaryDim())
      return {};
    const double frequency = frequencies[isInterleaved ? inHead / 2 : inHead % pairs];
    const int64_t distance = isInterleaved ? 1 : pairs;
    if (isInterleaved ? inHead % 2 == 0 : inHead < pairs)
      return {column + distance, -frequency, amplitude};
    return {column - distance, frequency, amplitude};
  }

  int64_t headDim = 0;
  bool isInterleaved = false;
  double amplitude = 1;
  std::vector<double> frequencies;
};

std::optional<Turn> matchTurn(ColumnTerms terms, int64_t column) {
  llvm::sort(terms, [](const ColumnTerm &a, const ColumnTerm &b) { return a.wave < b.wave; });
  if (terms.empty() || terms.front().column != column)
    return std::nullopt;
  const ColumnTerm &own = terms.front();
  if (terms.size() == 1 && own.wave == Wave::None && own.coefficient == 1)
    return Turn();
  const ColumnTerm &other = terms.back();
  if (terms.size() != 2 || own.wave != Wave::Cosine || other.wave != Wave::Sine || !other.column ||
      own.frequency != other.frequency || own.coefficient != std::abs(other.coefficient) ||
      !isNormalF32(own.coefficient))
    return std::nullopt;
  return Turn{other.column, std::copysign(own.frequency, other.coefficient), own.coefficient};
}

/// One for each column, or none.
SmallVector<Turn> findTurns(Value expression, Value input, Value sequences) {
  SmallVector<Turn> turns;
  for (const int64_t column : llvm::seq(getWidth(expression.getType()))) {
    const std::optional<ColumnTerms> terms = evaluateColumn(expression, column, input, sequences);
    const std::optional<Turn> turn = terms ? matchTurn(*terms, column) : std::nullopt;
    if (!turn)
      return {};
    turns.push_back(*turn);
  }
  return turns;
}

/// Reads the settings off the first head, and checks them against every column.
std::optional<Rotation> fitRotation(ArrayRef<Turn> turns, int64_t headDim) {
  if (headDim % 2 != 0 || turns.size() % headDim != 0)
    return std::nullopt;
  const ArrayRef<Turn> turned =
      turns.take_front(headDim).take_while([](const Turn &turn) { return turn.partner; });
  if (turned.size() < 2)
    return std::nullopt;
  Rotation rotation{.headDim = headDim,
                    .isInterleaved = turned.size() > 2 && turned.front().partner == 1,
                    .amplitude = turned.front().amplitude};
  for (const size_t pair : llvm::seq(turned.size() / 2))
    rotation.frequencies.push_back(-turned[rotation.isInterleaved ? 2 * pair : pair].frequency);
  for (const auto [column, turn] : llvm::enumerate(turns))
    if (turn != rotation.getTurn(column))
      return std::nullopt;
  return rotation;
}

/// Of the first attention that `value` reaches with no linear in between.
std::optional<int64_t> findAttentionHeadDim(Value value) {
  SetVector<Operation *> reached(value.user_begin(), value.user_end());
  for (size_t next = 0; next < reached.size(); ++next) {
    if (auto attention = dyn_cast<AttentionOp>(reached[next]))
      return attention.getHeadDim();
    if (!isa<LinearOp>(reached[next]))
      reached.insert_range(reached[next]->getUsers());
  }
  return std::nullopt;
}

/// Several head sizes can fit an interleaved rotation. Attention's lets the two share a split.
std::optional<Rotation> findRotation(Value expression, ArrayRef<Turn> turns) {
  if (const std::optional<int64_t> headDim = findAttentionHeadDim(expression))
    if (std::optional<Rotation> rotation = fitRotation(turns, *headDim))
      return rotation;
  for (int64_t headDim = 2; headDim <= std::ssize(turns); headDim += 2)
    if (std::optional<Rotation> rotation = fitRotation(turns, headDim))
      return rotation;
  return std::nullopt;
}

/// The roundest base that gives these frequencies, but for the rounding of an f32 power and of its
/// reciprocal.
std::optional<double> findBase(ArrayRef<double> frequencies) {
  const auto pairs = static_cast<double>(frequencies.size());
  const double estimate =
      pairs == 1 ? unusedBase : std::pow(frequencies.back(), -pairs / (pairs - 1));
  if (!isNormalF32(estimate) || estimate <= 1)
    return std::nullopt;
  const auto isClose = [](double given, double derived) {
    return std::abs(given - derived) <= 2 * std::numeric_limits<float>::epsilon() * derived;
  };
  for (int digits = 1; digits <= std::numeric_limits<float>::max_digits10; ++digits) {
    const double unit = std::pow(10.0, std::floor(std::log10(estimate)) + 1 - digits);
    const double base = std::round(estimate / unit) * unit;
    if (base > 1 &&
        llvm::all_of_zip(frequencies, plan::rotaryFrequencies(base, 2 * std::ssize(frequencies)),
                         isClose))
      return base;
  }
  return std::nullopt;
}

void replaceWithRotary(PatternRewriter &rewriter, Operation *op, Value input, Value sequences,
                       const Rotation &rotation) {
  using Kind = plan::RotaryScaling::Kind;
  const std::optional<double> base = findBase(rotation.frequencies);
  RotaryScalingAttr scaling;
  if (!base)
    scaling = RotaryScalingAttr::get(op->getContext(), {.kind = Kind::Listed,
                                                        .attentionFactor = rotation.amplitude,
                                                        .frequencies = rotation.frequencies});
  else if (rotation.amplitude != 1)
    scaling = RotaryScalingAttr::get(op->getContext(),
                                     {.kind = Kind::Linear, .attentionFactor = rotation.amplitude});
  const bool isPartial = rotation.getRotaryDim() < rotation.headDim;
  rewriter.replaceOpWithNewOp<RotaryOp>(op, op->getResult(0).getType(), input, sequences,
                                        rotation.headDim, APFloat(base.value_or(unusedBase)),
                                        scaling, isPartial ? rotation.getRotaryDim() : 0,
                                        rotation.isInterleaved);
}

template <typename Outermost>
LogicalResult raiseRotary(Outermost op, PatternRewriter &rewriter) {
  if (!isActivation(op.getType()))
    return failure();
  const Unknowns unknowns = findUnknowns(op);
  if (!unknowns.sequences)
    return rewriter.notifyMatchFailure(op, "no sinusoid");
  for (const Value input : unknowns.inputs) {
    const SmallVector<Turn> turns = findTurns(op, input, unknowns.sequences);
    if (turns.empty())
      continue;
    if (const std::optional<Rotation> rotation = findRotation(op, turns)) {
      replaceWithRotary(rewriter, op, input, unknowns.sequences, *rotation);
      return success();
    }
  }
  return rewriter.notifyMatchFailure(op, "not a rotation of pairs of columns");
}

} // namespace

void populateRotaryPatterns(RewritePatternSet &patterns) {
  patterns.add(raiseRotary<arith::AddFOp>)
      .add(raiseRotary<arith::SubFOp>)
      .add(raiseRotary<ColumnsOp>);
}

} // namespace tpo::raising
