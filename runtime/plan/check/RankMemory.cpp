#include "plan/check/RankMemory.h"

#include "plan/Limits.h"
#include "plan/check/Violation.h"

#include <limits>

namespace tpo::plan::check {
namespace {

std::string describeRange(const char *unit, Range range) {
  return range.count == 1 ? concat(unit, " ", range.begin)
                          : concat(unit, "s ", range.begin, "-", range.end() - 1);
}

} // namespace

RankMemory::RankMemory(const Binding &binding, const Ordering &ordering)
    : binding(binding), ordering(ordering),
      addressSpaces(binding.function.arguments.size() + namesOf(Arena{}).size(), &pool) {
  constexpr int partBits = std::numeric_limits<Parts>::digits;
  static_assert(limits::parts <= partBits);
  const size_t arguments = binding.function.arguments.size();
  placements.resize(arguments + binding.variant.buffers.size());
  size_t products = 0;
  for (int buffer = 0; buffer < std::ssize(placements); ++buffer) {
    Placement &placement = placements[buffer];
    placement.rowBytes = binding.rowBytes(buffer);
    placement.parts = ~Parts{0} >> (partBits - binding.shapeOf(buffer).parts.size());
    if (binding.isArgument(buffer)) {
      placement.isReadOnly = !binding.function.arguments[buffer].isResult;
      placement.spans = &addressSpaces[buffer];
    } else {
      const Buffer &local = binding.localBuffer(buffer);
      placement.firstByte = local.offsetBytes;
      placement.spans = &addressSpaces[arguments + static_cast<size_t>(local.arena)];
    }
    const size_t tp = binding.plan.tp;
    const bool isWide = binding.shapeOf(buffer).space == RowSpace::WideInbox;
    placement.firstProduct = products;
    products += binding.variant.blocks.size() * tp * (isWide ? tp : 1);
  }
  produced.resize(products);
}

void RankMemory::read(const Access &access) {
  const Placement &placement = placements[access.view.buffer];
  if (placement.isReadOnly)
    return;
  const Range bytes = bytesOf(access);
  const auto found = placement.spans->find(bytes.begin);
  if (found == placement.spans->end() || !holdsExactly(*found, bytes, access) ||
      (partsOf(access.view) & ~found->second.parts) != 0)
    explainBadRead(access);
  Span &span = found->second;
  if (!ordering.precedes(span.writer.event, access.event))
    throw Violation::between(access.event.step, span.writer.event.step,
                             "race: ", describe(access, "reads"), " while ",
                             describe(span.writer.event), " may still be writing them");
  span.readers[binding.variant.steps[access.event.step].lane] = access.event.step;
}

void RankMemory::write(const Access &access) {
  const Parts parts = partsOf(access.view);
  Parts &before = produced[productIndex(access.view.buffer, access.piece, access.sender)];
  if ((before & parts) != 0)
    throw Violation(access.event.step, describe(access, "writes"), " a second time");
  before |= parts;

  const Range bytes = bytesOf(access);
  Spans &spans = *placements[access.view.buffer].spans;
  auto next = firstOverlap(spans, bytes);
  if (next != spans.end() && holdsExactly(*next, bytes, access)) {
    if (const Event earlier = next->second.writer.event;
        earlier != access.event && !ordering.precedes(earlier, access.event))
      throw Violation::between(access.event.step, earlier.step,
                               "race: ", describe(access, "writes"), " while ", describe(earlier),
                               " may still be writing another part of them");
    next->second.parts |= parts;
    next->second.writer = access;
    return;
  }
  while (next != spans.end() && next->first < bytes.end()) {
    Span &old = next->second;
    requireUnused(old, access);
    // What sticks out on either side can no longer be read, but a later write can still race on it.
    if (old.endByte > bytes.end())
      spans.emplace_hint(std::next(next), bytes.end(), old);
    old.endByte = bytes.begin;
    next = next->first < bytes.begin ? std::next(next) : spans.erase(next);
  }
  Span span{bytes.end(), access, parts};
  span.readers.fill(notRead);
  spans.emplace_hint(next, bytes.begin, span);
}

void RankMemory::requireProduced(int result, const Piece &piece) const {
  if (produced[productIndex(result, piece, Access::notInbox)] != placements[result].parts)
    throw Violation(Violation::noStep, "rank ", binding.rank, " ends the call without producing ",
                    describeRange("row", {binding.rowOf(result, piece), piece.tokens.count}),
                    " of buffer ", result, ", a result");
}

void RankMemory::requireUnused(const Span &span, const Access &access) const {
  const auto requireFinished = [&](Event user, const char *use) {
    if (ordering.precedes(user, access.event))
      return;
    throw Violation::between(access.event.step, user.step, "race: ", describe(access, "writes"),
                             " while ", user == access.event ? "the same step" : describe(user),
                             " may still be ", use, " those bytes as buffer ",
                             span.writer.view.buffer);
  };
  for (const int reader : span.readers)
    if (reader != notRead)
      requireFinished({reader, binding.rank}, "reading");
  requireFinished(span.writer.event, "writing");
}

void RankMemory::explainBadRead(const Access &access) {
  const int step = access.event.step;
  const std::string reads = describe(access, "reads");
  const Parts written = produced[productIndex(access.view.buffer, access.piece, access.sender)];
  if ((partsOf(access.view) & ~written) != 0)
    throw Violation(step, reads, " before any step has written them");

  const Range bytes = bytesOf(access);
  Spans &spans = *placements[access.view.buffer].spans;
  for (auto span = firstOverlap(spans, bytes); span != spans.end() && span->first < bytes.end();
       ++span)
    if (const Access &writer = span->second.writer; writer.view.buffer != access.view.buffer)
      throw Violation::between(step, writer.event.step, reads, " after ", describe(writer.event),
                               " has overwritten them with buffer ", writer.view.buffer);
  throw Violation(step, reads, ", which do not hold ", describeRange("token", access.piece.tokens));
}

Range RankMemory::bytesOf(const Access &access) const {
  const Placement &placement = placements[access.view.buffer];
  return {placement.firstByte + (access.firstRow * placement.rowBytes),
          access.piece.tokens.count * placement.rowBytes};
}

RankMemory::Parts RankMemory::partsOf(View view) const {
  return view.part == View::allParts ? placements[view.buffer].parts : Parts{1} << view.part;
}

size_t RankMemory::productIndex(int buffer, const Piece &piece, int sender) const {
  const size_t tp = binding.plan.tp;
  const size_t first = placements[buffer].firstProduct;
  if (binding.shapeOf(buffer).space == RowSpace::WideInbox)
    return first + (((piece.block * tp) + piece.owner) * tp) + sender;
  // Every piece in a narrow inbox has the same owner, so there the sender tells them apart.
  return first + (piece.block * tp) + (sender == Access::notInbox ? piece.owner : sender);
}

RankMemory::Spans::iterator RankMemory::firstOverlap(Spans &spans, Range bytes) {
  const auto next = spans.upper_bound(bytes.begin);
  if (next == spans.begin())
    return next;
  const auto previous = std::prev(next);
  return previous->second.endByte > bytes.begin ? previous : next;
}

bool RankMemory::holdsExactly(const Spans::value_type &span, Range bytes, const Access &access) {
  const Access &writer = span.second.writer;
  return span.first == bytes.begin && span.second.endByte == bytes.end() &&
         writer.view.buffer == access.view.buffer && writer.piece.tokens == access.piece.tokens &&
         writer.sender == access.sender;
}

std::string RankMemory::describe(const Access &access, const char *verb) const {
  std::string text = concat("rank ", access.event.rank, " ", verb, " ",
                            describeRange("row", {access.firstRow, access.piece.tokens.count}),
                            " of buffer ", access.view.buffer);
  if (access.view.part != View::allParts)
    text += concat(" (part ", access.view.part, ")");
  if (access.event.rank != binding.rank)
    text += concat(" on rank ", binding.rank);
  else if (access.sender != Access::notInbox)
    text += concat(" (the slot of rank ", access.sender, ")");
  return text;
}

std::string RankMemory::describe(Event event) const {
  return concat(describeStep(binding.variant, event.step), " on rank ", event.rank);
}

} // namespace tpo::plan::check
