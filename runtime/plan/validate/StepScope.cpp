#include "plan/validate/StepScope.h"

#include <utility>

namespace tpo::plan::rules {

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

RowSpace StepScope::orderOf(int buffer) const {
  const RowSpace space = shapeOf(buffer).space;
  if (plan.tp == 1)
    return RowSpace::Blocks;
  if (space == RowSpace::Shard || space == RowSpace::Inbox)
    return RowSpace::Shard;
  return space == RowSpace::Tokens && variant.blocks.size() > 1 && !plan.isFlowing
             ? space
             : RowSpace::Blocks;
}

void StepScope::requireHoldsRows(int buffer) const {
  const RowSpace space = shapeOf(buffer).space;
  place.require(!isInbox(space), "buffer ", buffer,
                " is an inbox, which only a send may fill and only a reduce step may read");
  place.require(space != RowSpace::Shard || hasOwnRowsOnly(), "the range leaves buffer ", buffer,
                ", which holds only the rank's own rows (shard 0)");
}

void StepScope::requireSame(std::string_view what, const Widths &widths, std::string_view other,
                            const Widths &otherWidths) const {
  for (int rank = 0; rank < plan.tp; ++rank)
    place.require(widths[rank] == otherWidths[rank], what, " has ", widths[rank],
                  " elements on rank ", rank, ", but ", other, " has ", otherWidths[rank]);
}

} // namespace tpo::plan::rules
