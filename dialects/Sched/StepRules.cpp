#include "Sched/StepRules.h"

using namespace mlir;

namespace tpo::sched::detail {

int tpOf(Operation *step) { return static_cast<int>(step->getParentOfType<PlanOp>().getTp()); }

ArrayRef<plan::Extent> partsOf(Value buffer) {
  return cast<BufferType>(buffer.getType()).getParts();
}

bool isProductOf(Value output, Value input, WeightType weight) {
  return partsOf(input) == ArrayRef<plan::Extent>{weight.getColumns()} &&
         partsOf(output) == weight.getParts();
}

SmallVector<Access> kernelAccesses(RowsAttr rows, ValueRange reads, ValueRange writes) {
  SmallVector<Access> accesses;
  for (auto [views, isWrite] : {std::pair{reads, false}, std::pair{writes, true}})
    for (const Value view : views)
      if (view)
        accesses.push_back({getWholeBuffer(view), rows.getValue(), isWrite});
  return accesses;
}

SmallVector<Access> withInbox(SmallVector<Access> accesses, RowsAttr rows, Value inbox) {
  if (inbox)
    accesses.push_back({inbox, {rows.getBlock(), plan::Rows::allShards}});
  return accesses;
}

LogicalResult verifySameColumns(Operation *op, Value first, ValueRange others) {
  for (const Value other : others)
    if (other && partsOf(other) != partsOf(first))
      return op->emitOpError("needs the same columns in ")
             << first.getType() << " and " << other.getType();
  return success();
}

LogicalResult verifyVector(Operation *op, Value vector, ArrayRef<plan::Extent> parts) {
  const auto expected = WeightType::get(op->getContext(), parts, {1, 0});
  if (vector && vector.getType() != expected)
    return op->emitOpError("needs a vector of type ") << expected << ", not " << vector.getType();
  return success();
}

LogicalResult verifyInbox(Operation *op, RowsAttr rows, Value own, Value inbox) {
  if (!inbox)
    return success();
  const plan::RowSpace space = cast<BufferType>(inbox.getType()).getSpace();
  if (!inbox.getDefiningOp<BufferOp>() || !plan::isInbox(space) ||
      (space == plan::RowSpace::Inbox && rows.getShard() != 0))
    return op->emitOpError(
        "must add up this rank's own rows from an inbox, or any from a wide one");
  return verifySameColumns(op, own, inbox);
}

LogicalResult verifyHolds(Operation *op, Value buffer, plan::Extent columns,
                          plan::Element element) {
  if (!buffer)
    return success();
  const auto type = cast<BufferType>(buffer.getType());
  const auto expected = BufferType::get(op->getContext(), type.getSpace(), columns, element);
  if (type != expected)
    return op->emitOpError("needs a buffer of type ") << expected << ", not " << type;
  return success();
}

LogicalResult verifySections(Operation *op, ArrayAttr sections, ValueRange reads, ValueRange norms,
                             ValueRange writes) {
  const size_t count = sections.size();
  if (count == 0 || count > plan::Heads::maxSections || reads.size() != count ||
      writes.size() != count)
    return op->emitOpError("takes 1 to ")
           << plan::Heads::maxSections << " sections, each with an input and an output";
  size_t normalised = 0;
  for (const SectionAttr section : sections.getAsRange<SectionAttr>()) {
    normalised += section.getEpsilon() ? 1 : 0;
    if (section.getScaling() && !section.getRotaryBase())
      return op->emitOpError("takes a scaling only in a section with a rotary_base");
  }
  if (normalised != norms.size())
    return op->emitOpError("needs a norm weight for each section with an epsilon");
  for (auto [read, written] : llvm::zip_equal(reads, writes))
    if (failed(verifySameColumns(op, read, written)))
      return failure();
  return success();
}

LogicalResult verifyAttentionStats(Operation *op, Value stats, Value query, uint64_t headDim) {
  const plan::Extent columns = partsOf(query).front();
  const int64_t heads = llvm::divideCeilSigned(columns.size, static_cast<int64_t>(headDim));
  return verifyHolds(op, stats, {heads, columns.isSplit() ? 1 : 0}, plan::Element::F32);
}

} // namespace tpo::sched::detail
