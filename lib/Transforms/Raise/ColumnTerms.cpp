#include "ColumnTerms.h"

#include "Primitives.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "llvm/ADT/SetVector.h"
#include "llvm/ADT/TypeSwitch.h"

#include <cmath>

using namespace mlir;

namespace tpo::raising {
namespace {

/// A partial, interleaved rotation is 7 ops deep. The work for a column can double with each level.
constexpr int maxTermDepth = 10;

using MaybeTerms = std::optional<ColumnTerms>;

void addTerm(ColumnTerms &sum, const ColumnTerm &term) {
  auto *like = llvm::find_if(sum, [&](const ColumnTerm &other) {
    return other.column == term.column && other.wave == term.wave &&
           other.frequency == term.frequency;
  });
  if (like == sum.end())
    sum.push_back(term);
  else
    like->coefficient += term.coefficient;
  llvm::erase_if(sum, [](const ColumnTerm &each) { return each.coefficient == 0; });
}

/// `sum + factor * addend`.
MaybeTerms addTerms(MaybeTerms sum, double factor, const MaybeTerms &addend) {
  if (!sum || !addend)
    return std::nullopt;
  for (ColumnTerm term : *addend) {
    term.coefficient *= factor;
    addTerm(*sum, term);
  }
  return sum;
}

MaybeTerms multiplyTerms(const MaybeTerms &lhs, const MaybeTerms &rhs) {
  if (!lhs || !rhs)
    return std::nullopt;
  ColumnTerms product;
  for (const ColumnTerm &a : *lhs)
    for (const ColumnTerm &b : *rhs) {
      if ((a.column && b.column) || (a.wave != Wave::None && b.wave != Wave::None))
        return std::nullopt;
      const ColumnTerm &waving = a.wave != Wave::None ? a : b;
      addTerm(product, {a.coefficient * b.coefficient, a.column ? a.column : b.column, waving.wave,
                        waving.frequency});
    }
  return product;
}

ColumnTerm getSinusoidTerm(SinusoidOp op, int64_t column) {
  const ArrayAttr frequencies = op.getFrequencies();
  const double frequency =
      cast<FloatAttr>(frequencies[column % frequencies.size()]).getValueAsDouble();
  const double amplitude = op.getAmplitude().convertToDouble();
  return {.coefficient = op.getSine() && frequency < 0 ? -amplitude : amplitude,
          .wave = op.getSine() ? Wave::Sine : Wave::Cosine,
          .frequency = std::abs(frequency)};
}

struct ColumnEvaluator {
  MaybeTerms evaluate(Value value, int64_t column, int depth) const {
    if (value == input)
      return ColumnTerms{{.column = column}};
    if (depth > maxTermDepth || value.getDefiningOp() == nullptr)
      return std::nullopt;
    const auto of = [&](Value operand) { return evaluate(operand, column, depth + 1); };
    if (const auto scaled = matchScaled(value))
      return addTerms(ColumnTerms(), scaled->second, of(scaled->first));
    return TypeSwitch<Operation *, MaybeTerms>(value.getDefiningOp())
        .Case([&](arith::AddFOp op) { return addTerms(of(op.getLhs()), 1, of(op.getRhs())); })
        .Case([&](arith::SubFOp op) { return addTerms(of(op.getLhs()), -1, of(op.getRhs())); })
        .Case([&](arith::NegFOp op) { return addTerms(ColumnTerms(), -1, of(op.getOperand())); })
        .Case([&](arith::MulFOp op) { return multiplyTerms(of(op.getLhs()), of(op.getRhs())); })
        .Case([&](SplatOp op) {
          return addTerms(ColumnTerms(), op.getValue().convertToDouble(), ColumnTerms(1));
        })
        .Case([&](SinusoidOp op) -> MaybeTerms {
          if (op.getSequences() != sequences)
            return std::nullopt;
          return addTerms(ColumnTerms(), 1, ColumnTerms{getSinusoidTerm(op, column)});
        })
        .Case([&](ColumnsOp op) {
          const auto [source, sourceColumn] = op.getSource(column);
          return evaluate(source, sourceColumn, depth + 1);
        })
        .Case([&](RepeatOp op) {
          const int64_t run = getWidth(op.getType()) / getWidth(op.getInput().getType());
          return evaluate(op.getInput(), column / run, depth + 1);
        })
        .Default(std::nullopt);
  }

  Value input;
  Value sequences;
};

} // namespace

Unknowns findUnknowns(Value expression) {
  SetVector<Value> values;
  values.insert(expression);
  size_t next = 0;
  for (int depth = 0; depth <= maxTermDepth; ++depth)
    for (const size_t end = values.size(); next < end; ++next)
      if (Operation *op = values[next].getDefiningOp();
          isa_and_present<arith::AddFOp, arith::SubFOp, arith::NegFOp, arith::MulFOp, arith::DivFOp,
                          ColumnsOp, RepeatOp>(op))
        values.insert_range(op->getOperands());

  Unknowns unknowns;
  for (const Value value : llvm::drop_begin(values)) {
    auto sinusoid = value.getDefiningOp<SinusoidOp>();
    if (sinusoid && !unknowns.sequences)
      unknowns.sequences = sinusoid.getSequences();
    if (!sinusoid && getWidth(value.getType()) == getWidth(expression.getType()))
      unknowns.inputs.push_back(value);
  }
  return unknowns;
}

std::optional<ColumnTerms> evaluateColumn(Value expression, int64_t column, Value input,
                                          Value sequences) {
  return ColumnEvaluator{input, sequences}.evaluate(expression, column, /*depth=*/0);
}

} // namespace tpo::raising
