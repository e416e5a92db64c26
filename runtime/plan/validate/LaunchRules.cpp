// What a kernel's descriptor demands of a launch.
#include "plan/Limits.h"
#include "plan/validate/StepScope.h"

#include <cmath>

namespace tpo::plan::rules {
namespace {

void checkElement(const LaunchScope &scope, Operand operand, const OperandSpec &spec,
                  DType element) {
  if (spec.takesAnyFloat && element != DType::I32)
    return;
  const DType wanted = spec.element.value_or(scope.plan.dtype);
  scope.place.require(element == wanted, scope.nameOf(operand), " holds ", toString(element),
                      ", but must hold ", toString(wanted));
}

void checkWeightOperand(const LaunchScope &scope, WeightOperand operand, const OperandSpec &spec) {
  scope.place.requireIndex("weight", scope.launch[operand], scope.function.weights.size());
  const WeightShape &shape = scope.weightOf(operand);
  checkElement(scope, operand, spec, scope.plan.elementOf(shape));
  scope.place.require(!spec.isVector || shape.columns.size == 1, scope.nameOf(operand),
                      " is not a vector");
}

void checkBufferOperand(const LaunchScope &scope, BufferOperand operand, const OperandSpec &spec) {
  const Place &place = scope.place;
  const std::string name = scope.nameOf(operand);
  const Shape &shape = scope.bufferOf(operand);
  const bool isArgument = scope.isArgument(scope.launch[operand].buffer);
  checkElement(scope, operand, spec, scope.plan.elementOf(shape));
  place.require(spec.columns == 0 || shape.parts == std::vector{Extent{spec.columns}}, name,
                " must be a buffer of ", spec.columns, spec.columns == 1 ? " column" : " columns");
  place.require(spec.takesInterleaved || shape.groups == 1, name,
                " cannot be a buffer whose parts are interleaved");

  if (spec.addressing == Addressing::SingleRow)
    place.require(shape.space == RowSpace::Single, name, " must be a single row");
  else
    place.require(shape.space != RowSpace::Single, name,
                  " is a single row, where one for each token is needed");
  if (spec.addressing == Addressing::ByToken)
    place.require(isArgument && shape.space == RowSpace::Tokens, name,
                  " must be an argument in token order");
  if (scope.launch.kernel->traits.rowMode == RowMode::WholeBatch)
    place.require(isArgument, name, " must be an argument, since the kernel takes the whole batch");
  if (spec.access == Access::ReadPeers) {
    place.require(isInbox(shape.space), name, " is not an inbox");
    place.require(shape.space == RowSpace::WideInbox || scope.hasOwnRowsOnly(), "the range leaves ",
                  name, ", which holds only the rank's own rows (shard 0)");
  }
}

void checkOperand(const LaunchScope &scope, Operand operand) {
  const Launch &launch = scope.launch;
  const OperandSpec &spec = launch.kernel->operands[operand.index];
  if (spec.with.index >= 0 && launch.has(operand) != launch.has(spec.with))
    scope.place.fail(scope.nameOf(spec.with), " and ", scope.nameOf(operand),
                     " must come together");
  if (!launch.has(operand)) {
    scope.place.require(spec.isOptional, "it lacks '", spec.name, "'");
    return;
  }
  scope.place.require(launch.operands[operand.index].part == View::allParts ||
                          spec.access == Access::Read || spec.access == Access::Write,
                      "'", spec.name, "' cannot be a part");
  if (spec.isWeight())
    checkWeightOperand(scope, {operand}, spec);
  else
    checkBufferOperand(scope, {operand}, spec);
  for (const Operand source : {spec.like, spec.gradientFrom})
    if (source.index >= 0 && !launch.has(source))
      scope.place.fail(scope.nameOf(operand), " needs ", scope.nameOf(source));
  if (spec.like.index >= 0)
    scope.requireSame(operand, spec.like);
}

void checkAttribute(const LaunchScope &scope, const AttributeSpec &spec,
                    const AttributeValue *value) {
  const Place &place = scope.place;
  if (spec.with.index >= 0)
    place.require((value != nullptr) == scope.launch.has(spec.with), scope.nameOf(spec.with),
                  " and '", spec.name, "' must come together");
  else
    place.require(value != nullptr || spec.isOptional, "it lacks '", spec.name, "'");
  if (const auto *count = std::get_if<int64_t>(value))
    place.require(*count >= 0, spec.name, " is ", *count, ", but cannot be negative");
  if (const auto *number = std::get_if<double>(value))
    place.require(std::isfinite(*number), spec.name, " is ", *number, ", but must be finite");
}

/// A run has one input row and one output row, for all operands.
void checkRunSpaces(const LaunchScope &scope) {
  const Launch &launch = scope.launch;
  std::array<BufferOperand, 2> firstBySide;
  for (BufferOperand operand{0}; operand.index < std::ssize(launch.operands); ++operand.index) {
    const OperandSpec &spec = launch.kernel->operands[operand.index];
    if (!launch.has(operand) || !spec.hasStepRows())
      continue;
    BufferOperand &first = firstBySide[spec.isAtOutputRows() ? 1 : 0];
    if (first.index < 0)
      first = operand;
    if (scope.orderOf(launch[operand].buffer) != scope.orderOf(launch[first].buffer))
      scope.place.fail(scope.nameOf(first), " and ", scope.nameOf(operand),
                       " must share a row space");
  }
}

void checkRowCount(const LaunchScope &scope) {
  const View count = scope.launch.rowCount;
  scope.place.require(scope.launch.kernel->traits.takesRowCount,
                      "this kernel takes no 'row_count'; leave it out");
  const Shape &shape = scope.shapeOf(count.buffer);
  const std::span<const Extent> parts = scope.partsOf(count);
  scope.place.require(shape.space == RowSpace::Single && shape.element == DType::I32 &&
                          shape.groups == 1 && parts.size() == 1 && parts.front() == Extent{1},
                      "'row_count' must be one i32 column of a single row");
}

} // namespace

std::string LaunchScope::nameOf(Operand operand) const {
  return "'" + launch.kernel->operands[operand.index].name + "'";
}

const Shape &LaunchScope::bufferOf(BufferOperand operand) const {
  return shapeOf(launch[operand].buffer);
}

const WeightShape &LaunchScope::weightOf(WeightOperand operand) const {
  return function.weights[launch[operand]];
}

Widths LaunchScope::widthsOf(Operand operand) const {
  if (launch.kernel->operands[operand.index].isWeight())
    return sizesOf(weightOf({operand}).parts);
  return sizesOf(partsOf(launch.operands[operand.index]));
}

void LaunchScope::requireSame(Operand operand, Operand other) const {
  requireSame(nameOf(operand), widthsOf(operand), nameOf(other), widthsOf(other));
}

void LaunchScope::requireWholeHeads(std::string_view what, const Widths &widths,
                                    int64_t headDim) const {
  place.requireWithin("head_dim", headDim, 1, limits::width);
  for (int rank = 0; rank < plan.tp; ++rank)
    place.require(widths[rank] % headDim == 0, what, " has ", widths[rank], " elements on rank ",
                  rank, ", which is not a whole number of heads of ", headDim);
}

void LaunchScope::requireInterleavedAlike(BufferOperand operand, Operand other) const {
  const Shape &shape = bufferOf(operand);
  const auto matches = [&](const auto &model) {
    return shape.groups == model.groups &&
           (shape.groups == 1 ||
            (launch[operand].part == View::allParts && shape.parts == model.parts));
  };
  const bool isWeight = launch.kernel->operands[other.index].isWeight();
  if (isWeight ? !matches(weightOf({other})) : !matches(bufferOf({other})))
    place.fail(nameOf(operand), " is not interleaved as ", nameOf(other), " is");
}

void checkLaunch(const LaunchScope &scope) {
  const Kernel &kernel = *scope.launch.kernel;
  scope.place.require(kernel.traits.rowMode != RowMode::WholeBatch || scope.step.rows == Rows{},
                      "it takes the whole batch, so its rows are block 0 of all shards");
  for (int index = 0; index < std::ssize(kernel.operands); ++index)
    checkOperand(scope, {index});
  for (int index = 0; index < std::ssize(kernel.attributes); ++index)
    checkAttribute(scope, kernel.attributes[index], scope.launch.attributes.find(index));
  if (scope.launch.rowCount.isPresent())
    checkRowCount(scope);
  if (kernel.traits.rowMode == RowMode::Runs)
    checkRunSpaces(scope);
  kernel.verify(scope);
}

} // namespace tpo::plan::rules
