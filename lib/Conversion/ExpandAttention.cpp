// In a flowing program, attention and its gradient take one block at a time.
#include "VariantExpander.h"
#include "kernels/attention/Attention.h"

using namespace mlir;

namespace tpo {
namespace {

/// Whether attention can work on one of these parts where it lies. cuDNN needs 16-byte rows.
bool canAttendInPlace(sched::PlanOp op, ArrayRef<plan::Extent> parts) {
  constexpr int64_t grain = 8;
  return !op.getInterleavedQkv() && llvm::all_of(parts, [](plan::Extent part) {
    return (part.isSplit() ? part.unit : part.size) % grain == 0;
  });
}

} // namespace

Value VariantExpander::readHeads(Value value) {
  auto part = buffers.at(value).getDefiningOp<sched::PartOp>();
  if (!part || canAttendInPlace(steps.parent(), part.getBuffer().getType().getParts()))
    return buffers.at(value);
  const Value own = buffers.newBuffer(plan::Arena::Scratch, buffers.blockOrder(), value, ".heads");
  buffers.copy(value, own);
  buffers.set(value, own);
  return own;
}

Value VariantExpander::placeHeads(Value value) {
  const auto isOutOfReach = [&](Operation *user) {
    return isa<PackOp>(user) &&
           !canAttendInPlace(
               steps.parent(),
               getShape(user->getResultTypes(), buffers.blockOrder(), steps.dtype()).parts);
  };
  if (llvm::none_of(value.getUsers(), isOutOfReach))
    return buffers.place(value);
  buffers.set(value, buffers.newBuffer(plan::Arena::Scratch, buffers.blockOrder(), value));
  return buffers.at(value);
}

void VariantExpander::expandByBlock(KernelOpInterface attention) {
  // Each has the operands and attributes of its twin over the whole batch.
  KernelUse use = attention.getKernelUse();
  use.kernel = &kernels::blockAttention;
  if (isa<AttentionGradOp>(attention))
    use.kernel = &kernels::blockAttentionGrad;
  for (auto [spec, value] : llvm::zip_equal(use.kernel->operands, use.operands))
    if (value)
      value = spec.access == plan::Access::Write ? placeHeads(value) : readHeads(value);
  SmallVector<plan::Rows> blocks = steps.eachBlock(plan::Rows::allShards);
  if (use.kernel->traits.takesLastBlockFirst)
    std::ranges::reverse(blocks);
  steps.launch(blocks, use);
}

} // namespace tpo
