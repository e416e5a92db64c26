#include "plan/validate/StepScope.h"

#include "plan/Limits.h"
#include "plan/Names.h"
#include "plan/Operands.h"

#include <utility>

namespace tpo::plan::rules {
namespace {

bool hasColumns(const Shape &shape, int64_t columns, Element element) {
  return shape.element == element && shape.parts == std::vector{Extent{columns}};
}

} // namespace

bool StepScope::isArgument(int buffer) const {
  return std::cmp_less(buffer, function.arguments.size());
}

const Shape &StepScope::shapeOf(int buffer) const {
  place.requireIndex("buffer", buffer, function.arguments.size() + variant.buffers.size());
  return rules::shapeOf(function, variant, buffer);
}

std::span<const Extent> StepScope::partsOf(View view) const {
  const std::span<const Extent> parts = shapeOf(view.buffer).parts;
  return view.part == View::allParts ? parts : parts.subspan(view.part, 1);
}

Widths StepScope::sizesOf(std::span<const Extent> parts) const {
  Widths widths(plan.tp);
  for (const Extent &part : parts)
    for (int rank = 0; rank < plan.tp; ++rank)
      widths[rank] += part.on(rank, plan.tp).count;
  return widths;
}

Widths StepScope::widthsOf(View view, Element element) const {
  const Shape &shape = shapeOf(view.buffer);
  place.require(shape.space != RowSpace::Single, "buffer ", view.buffer,
                " is a single row, where one for each token is needed");
  place.require(shape.element == element, "the element of buffer ", view.buffer, " is ",
                toString(shape.element), ", but must be ", toString(element));
  return sizesOf(partsOf(view));
}

const WeightShape &StepScope::weightAt(WeightIndex index) const {
  place.requireIndex("weight", index, function.weights.size());
  return function.weights[index];
}

Widths StepScope::vectorAt(WeightIndex index) const {
  place.require(weightAt(index).columns.size == 1, "weight ", index, " is not a vector");
  return sizesOf(weightAt(index).parts);
}

RowSpace StepScope::orderOf(int buffer) const {
  const RowSpace space = shapeOf(buffer).space;
  if (plan.tp == 1)
    return RowSpace::Blocks;
  if (space == RowSpace::Shard || space == RowSpace::Inbox)
    return RowSpace::Shard;
  return space == RowSpace::Tokens && variant.blocks.size() > 1 ? space : RowSpace::Blocks;
}

void StepScope::requireHoldsRows(int buffer) const {
  const RowSpace space = shapeOf(buffer).space;
  place.require(!isInbox(space), "buffer ", buffer,
                " is an inbox, which only a send may fill and only a reduce step may read");
  place.require(space != RowSpace::Shard || hasOwnRowsOnly(), "the range leaves buffer ", buffer,
                ", which holds only the rank's own rows (shard 0)");
}

void StepScope::requireSame(const char *what, const Widths &widths, const char *other,
                            const Widths &otherWidths) const {
  for (int rank = 0; rank < plan.tp; ++rank)
    place.require(widths[rank] == otherWidths[rank], what, " has ", widths[rank],
                  " elements on rank ", rank, ", but ", other, " has ", otherWidths[rank]);
}

void StepScope::requireSameAsInput(const char *what, std::optional<View> view,
                                   const Widths &input) const {
  if (view)
    requireSame(what, widthsOf(*view), "the input", input);
}

void StepScope::requireWholeHeads(const char *what, const Widths &widths, int64_t headDim) const {
  place.requireWithin("head_dim", headDim, 1, limits::width);
  for (int rank = 0; rank < plan.tp; ++rank)
    place.require(widths[rank] % headDim == 0, what, " has ", widths[rank], " elements on rank ",
                  rank, ", which is not a whole number of heads of ", headDim);
}

void StepScope::requireNorm(const RmsNorm &norm, const char *run, const Widths &widths) const {
  place.requireEpsilon(norm.epsilon);
  requireSame("the norm's weight", vectorAt(norm.weight), run, widths);
  if (norm.bias)
    requireSame("the norm's bias", vectorAt(*norm.bias), run, widths);
}

void StepScope::requireInbox(int inbox, const Widths &input, Element element) const {
  const RowSpace space = shapeOf(inbox).space;
  place.require(isInbox(space), "buffer ", inbox, " is not an inbox");
  place.require(space == RowSpace::WideInbox || hasOwnRowsOnly(), "the range leaves buffer ", inbox,
                ", an inbox, which holds only the rank's own rows (shard 0)");
  requireSame("the inbox", widthsOf({inbox}, element), "the input", input);
}

void StepScope::requireByToken(const char *what, View view) const {
  place.require(isArgument(view.buffer) && shapeOf(view.buffer).space == RowSpace::Tokens, what,
                " must be an argument in token order, which buffer ", view.buffer, " is not");
}

void StepScope::requireIds(const char *what, View view) const {
  requireByToken(what, view);
  place.require(hasColumns(shapeOf(view.buffer), 1, Element::I32), what,
                " must be one i32 column, which buffer ", view.buffer, " is not");
}

void StepScope::requirePairs(const char *what, View view) const {
  const Shape &shape = shapeOf(view.buffer);
  place.require(shape.space != RowSpace::Single && hasColumns(shape, 2, Element::F32), what,
                " must be two f32 columns for each token, which buffer ", view.buffer, " is not");
}

void StepScope::requireTotals(const char *what, View view) const {
  const Shape &shape = shapeOf(view.buffer);
  place.require(shape.space == RowSpace::Single && hasColumns(shape, 2, Element::F32), what,
                " must be a single row of two f32 columns, which buffer ", view.buffer, " is not");
}

const Extent &StepScope::requireLogits(View view) const {
  static_cast<void>(widthsOf(view));
  place.require(partsOf(view).size() == 1, "the logits must be one part");
  const Extent &vocabulary = partsOf(view).front();
  place.requireNoCopies("the vocabulary", vocabulary, plan.tp);
  return vocabulary;
}

void StepScope::requireWholeBatch(const char *what) const {
  place.require(step.rows == Rows{}, what, " covers all shards");
  const Operands operands = operandsOf(step.operation);
  for (const std::vector<View> &views : {operands.reads, operands.writes})
    for (const View view : views)
      place.require(isArgument(view.buffer), what, " works on arguments, not on buffer ",
                    view.buffer);
}

} // namespace tpo::plan::rules
