#include "Lanes.h"
#include "Scheduling/LoadCluster.h"
#include "Scheduling/Phases.h"
#include "tpo/Export/ExportSched.h"
#include "tpo/Scheduling/Passes.h"

using namespace mlir;

namespace tpo {

#define GEN_PASS_DEF_ASSIGNLANESPASS
#include "lib/Scheduling/Passes.h.inc"

namespace {

void apply(const LaneAssignment &assignment, sched::VariantOp variant) {
  SmallVector<sched::StepOpInterface> ops = variant.getSteps();
  for (sched::StepOpInterface op : ops)
    op.getAfterMutable().clear();
  for (auto [step, origin] : llvm::zip_equal(assignment.variant.steps, assignment.origins)) {
    sched::StepOpInterface op = ops[origin];
    op->moveBefore(variant.getBody(), variant.getBody()->end());
    op.setLane(step.lane);
    if (step.rows.block == plan::Rows::allBlocks)
      op->setAttr("rows", sched::RowsAttr::get(op->getContext(), step.rows.block, step.rows.shard));
    if (const auto *launch = std::get_if<plan::Launch>(&step.operation)) {
      auto member = cast<sched::LaunchOp>(op);
      member.setJoins(launch->joinsPrevious);
      member.setSpareSms(launch->spareSms);
    }
    for (const int earlier : step.after)
      op.getAfterMutable().append(ops[assignment.origins[earlier]].getToken());
  }
  for (auto [index, op] : llvm::enumerate(ops))
    if (!llvm::is_contained(assignment.origins, static_cast<int>(index)))
      op->erase();
}

/// The scheduler and the simulator both pair each wait with a signal listed before it.
LogicalResult checkWaitsFollowSignals(sched::VariantOp variant, int tp) {
  DenseSet<std::pair<uint32_t, int>> raised;
  for (Operation &op : *variant.getBody()) {
    if (auto signal = dyn_cast<sched::SignalOp>(op))
      for (const int peer : signal.getPeers())
        raised.insert({signal.getFlag(), tp - peer});
    if (auto wait = dyn_cast<sched::WaitOp>(op))
      for (const int peer : wait.getPeers())
        if (!raised.contains({wait.getFlag(), peer}))
          return emitError(wait.getLoc())
                 << "no earlier step signals flag " << wait.getFlag() << " to peer " << tp - peer
                 << "; list the signal before its wait";
  }
  return success();
}

} // namespace

LogicalResult assignLanes(sched::PlanOp op, const Cluster &cluster) {
  const plan::Plan header = exportHeader(op);
  for (sched::FunctionOp functionOp : op.getOps<sched::FunctionOp>()) {
    const plan::Function function = exportFunction(functionOp);
    for (auto [variantOp, variant] :
         llvm::zip_equal(functionOp.getOps<sched::VariantOp>(), function.variants)) {
      if (llvm::any_of(variant.steps,
                       [](const plan::Step &step) { return step.lane != plan::computeLane; }))
        continue;
      if (failed(checkWaitsFollowSignals(variantOp, header.tp)))
        return failure();
      apply(assignLanes({cluster, header, function}, variant), variantOp);
    }
  }
  return success();
}

namespace {

struct AssignLanesPass : impl::AssignLanesPassBase<AssignLanesPass> {
  void runOnOperation() override {
    FailureOr<sched::PlanOp> op = getPlan(getOperation());
    if (failed(op))
      return signalPassFailure();
    const FailureOr<Cluster> cluster = loadClusterOrReport(op->getCluster(), op->getLoc());
    if (failed(cluster) || failed(assignLanes(*op, *cluster)))
      signalPassFailure();
  }
};

} // namespace
} // namespace tpo
