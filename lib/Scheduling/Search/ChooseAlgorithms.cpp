#include "Scheduling/LoadCluster.h"
#include "tpo/Export/ExportSched.h"
#include "tpo/Scheduling/Passes.h"

using namespace mlir;

namespace tpo {

#define GEN_PASS_DEF_CHOOSEALGORITHMSPASS
#include "lib/Scheduling/Passes.h.inc"

namespace {

/// Whether some rank holds a weight of the shape that `choice` multiplies by.
bool hasWeightFor(sched::PlanOp op, const plan::GemmChoice &choice) {
  std::pair shape(choice.outputColumns, choice.inputColumns);
  if (choice.kind == plan::GemmKind::InputGrad)
    std::swap(shape.first, shape.second);
  const int tp = static_cast<int>(op.getTp());
  return llvm::any_of(op.getOps<sched::WeightOp>(), [&](sched::WeightOp weight) {
    const plan::WeightShape held = weight.getType().getShape();
    return llvm::any_of(llvm::seq(tp), [&](int rank) {
      return shape == std::pair(held.rowsOn(rank, tp), held.columns.on(rank, tp).count);
    });
  });
}

struct ChooseAlgorithmsPass : impl::ChooseAlgorithmsPassBase<ChooseAlgorithmsPass> {
  void runOnOperation() override {
    FailureOr<sched::PlanOp> op = getPlan(getOperation());
    if (failed(op))
      return signalPassFailure();
    const FailureOr<Cluster> cluster = loadClusterOrReport(op->getCluster(), op->getLoc());
    if (failed(cluster))
      return signalPassFailure();

    const bool isTraining =
        llvm::any_of(op->getOps<sched::CallOp>(), std::mem_fn(&sched::CallOp::getBackward));
    SmallVector<Attribute> algorithms;
    for (const auto &[choice, timeShare] : cluster->gemm.choices)
      if ((isTraining || choice.kind == plan::GemmKind::Forward) &&
          std::cmp_less_equal(choice.leastRows, op->getMaxTokens()) && hasWeightFor(*op, choice))
        algorithms.push_back(sched::AlgorithmAttr::get(
            &getContext(), choice.kind, choice.inputColumns, choice.outputColumns, choice.leastRows,
            choice.mostRows, choice.algorithm));
    if (!algorithms.empty())
      op->setAlgorithmsAttr(ArrayAttr::get(&getContext(), algorithms));
  }
};

} // namespace
} // namespace tpo
