#include "Liveness.h"
#include "MemoryCheck.h"
#include "Scheduling/LoadCluster.h"
#include "tpo/Export/ExportSched.h"
#include "tpo/Scheduling/Passes.h"

using namespace mlir;

namespace tpo {

#define GEN_PASS_DEF_LAYOUTWORKSPACEPASS
#include "lib/Scheduling/Passes.h.inc"

namespace {

/// Places the largest first, each as low above `base` as it can go. Returns where the highest ends.
template <typename Op>
int64_t placeFirstFit(SmallVector<Op> ops, int64_t base, function_ref<int64_t(Op)> bytesOf,
                      function_ref<Sharing(Op, Op)> sharing) {
  struct Occupied {
    plan::Range bytes;
    Sharing sharing;
  };
  llvm::sort(ops, [&](Op lhs, Op rhs) {
    return bytesOf(lhs) != bytesOf(rhs) ? bytesOf(lhs) > bytesOf(rhs) : lhs->isBeforeInBlock(rhs);
  });
  SmallVector<plan::Range> placed;
  int64_t top = base;
  for (Op op : ops) {
    SmallVector<Occupied> occupied;
    SmallVector<int64_t> offsets{base};
    for (auto [bytes, other] : llvm::zip_first(placed, ops))
      if (const Sharing allowed = sharing(op, other); allowed != Sharing::Any) {
        occupied.push_back({bytes, allowed});
        offsets.append({bytes.begin, bytes.end()});
      }
    llvm::sort(offsets);
    const int64_t size = bytesOf(op);
    const int64_t offset = *llvm::find_if(offsets, [&](int64_t begin) {
      return llvm::all_of(occupied, [&](const Occupied &other) {
        return begin >= other.bytes.end() || begin + size <= other.bytes.begin ||
               (other.sharing == Sharing::InPlace && begin == other.bytes.begin);
      });
    });
    op.setOffsetBytes(offset);
    placed.push_back({offset, size});
    top = std::max(top, offset + size);
  }
  return top;
}

/// A temporary lives from the first call that takes it to the last.
int64_t placeTemporaries(sched::PlanOp op, const plan::Plan &plan) {
  DenseMap<Value, std::pair<size_t, size_t>> lifetimes;
  for (auto [index, call] : llvm::enumerate(op.getOps<sched::CallOp>()))
    for (const Value operand : call.getArguments())
      lifetimes.try_emplace(operand, index, index).first->second.second = index;
  return placeFirstFit<sched::TensorOp>(
      llvm::filter_to_vector(
          op.getOps<sched::TensorOp>(),
          [](sched::TensorOp tensor) { return tensor.getRole() == plan::Tensor::Role::Temporary; }),
      0,
      [&](sched::TensorOp tensor) { return plan.bytesOf({.shape = tensor.getType().getShape()}); },
      [&](sched::TensorOp lhs, sched::TensorOp rhs) {
        const auto [lhsFirst, lhsLast] = lifetimes.lookup(lhs);
        const auto [rhsFirst, rhsLast] = lifetimes.lookup(rhs);
        return lhsLast < rhsFirst || rhsLast < lhsFirst ? Sharing::Any : Sharing::None;
      });
}

/// Grows the plan's arenas to hold the variant's buffers.
void placeBuffers(sched::VariantOp op, const plan::Variant &variant, int64_t temporaryBytes,
                  plan::Plan &plan) {
  const BufferLiveness liveness(op, variant, plan.tp);
  const auto place = [&](plan::Arena arena, int64_t base) {
    return placeFirstFit<sched::BufferOp>(
        llvm::filter_to_vector(op.getOps<sched::BufferOp>(),
                               [&](sched::BufferOp buffer) { return buffer.getArena() == arena; }),
        base,
        [&](sched::BufferOp buffer) { return plan.bytesOf(variant, buffer.getType().getShape()); },
        [&](sched::BufferOp lhs, sched::BufferOp rhs) { return liveness.sharing(lhs, rhs); });
  };
  plan.scratchBytes = std::max(plan.scratchBytes, place(plan::Arena::Scratch, temporaryBytes));
  plan.sharedBytes = std::max(plan.sharedBytes, place(plan::Arena::Shared, 0));
}

LogicalResult layOut(sched::PlanOp op, bool mustFit) {
  plan::Plan plan = exportSchedule(op);
  const FailureOr<Cluster> cluster = loadClusterOrReport(plan.cluster, op.getLoc());
  if (failed(cluster))
    return failure();

  const int64_t temporaryBytes = placeTemporaries(op, plan);
  const plan::ArenaBytes gradientSum = plan::gradientSumBytes(plan);
  plan.scratchBytes = std::max(temporaryBytes, gradientSum.scratch);
  plan.sharedBytes = gradientSum.shared;
  for (auto [functionOp, function] :
       llvm::zip_equal(op.getOps<sched::FunctionOp>(), plan.functions))
    for (auto [variantOp, variant] :
         llvm::zip_equal(functionOp.getOps<sched::VariantOp>(), function.variants))
      placeBuffers(variantOp, variant, temporaryBytes, plan);
  op.setScratchBytes(plan.scratchBytes);
  op.setSharedBytes(plan.sharedBytes);
  if (const std::optional<std::string> error = checkMemory(plan, *cluster); error && mustFit)
    return emitError(op.getLoc(), *error);
  return success();
}

struct LayoutWorkspacePass : impl::LayoutWorkspacePassBase<LayoutWorkspacePass> {
  using Base::Base;

  void runOnOperation() override {
    const FailureOr<sched::PlanOp> op = getPlan(getOperation());
    if (failed(op) || failed(layOut(*op, mustFit)))
      signalPassFailure();
  }
};

} // namespace
} // namespace tpo
