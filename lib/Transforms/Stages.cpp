#include "Stages.h"

#include "Tpo/Flow.h"

using namespace mlir;

namespace tpo {
namespace {

Depths countAsWritten(Block &graph) {
  Depths depths;
  unsigned depth = 0;
  for (Operation &op : graph) {
    depths[&op] = depth;
    if (needsWholeBatch(&op))
      ++depth;
  }
  return depths;
}

bool staysWithItsUsers(Operation *op) {
  return isa<UnpackOp>(op) || (op->getNumResults() > 0 && isMemoryEffectFree(op) &&
                               getPlacement(op->getResult(0).getType()) == Placement::Partial);
}

/// Goes backwards, so that a sum of partial sums takes its operands along.
void moveOpsToTheirUsers(Block &graph, Depths &depths) {
  OpBuilder builder(graph.getParentOp());
  for (Operation *op : llvm::to_vector(llvm::make_pointer_range(llvm::reverse(graph)))) {
    if (!staysWithItsUsers(op))
      continue;
    builder.setInsertionPoint(op);
    DenseMap<unsigned, Operation *> copies;
    for (const OpResult result : op->getResults())
      for (OpOperand &use : llvm::make_early_inc_range(result.getUses())) {
        // A whole-batch op reads a buffer of its own, which need be filled only once.
        Operation *user = use.getOwner();
        unsigned depth = depths.at(runsOnWholeBatch(user) ? op : user);
        // Slots can pass between calls, so they come from the first copy that a sum has needed.
        if (isa<SlotsType>(result.getType()))
          depth = copies.empty()
                      ? depths.at(op)
                      : std::min(depth, *llvm::min_element(llvm::make_first_range(copies)));
        Operation *&copy = copies[depth];
        if (copy == nullptr) {
          copy = builder.clone(*op);
          depths[copy] = depth;
        }
        use.set(copy->getResult(result.getResultNumber()));
      }
    depths.erase(op);
    op->erase();
  }
}

} // namespace

Depths computeDepths(Block &graph) {
  Depths depths;
  for (Operation &op : graph) {
    unsigned depth = 0;
    for (const Value operand : op.getOperands())
      if (Operation *producer = operand.getDefiningOp())
        depth = std::max(depth, depths.at(producer) + (needsWholeBatch(producer) ? 1 : 0));
    depths[&op] = depth;
  }
  return depths;
}

SmallVector<Stage> cutIntoStages(Block &graph, StageOrder order) {
  return cutIntoStages(graph, order == StageOrder::Earliest ? computeDepths(graph)
                                                            : countAsWritten(graph));
}

SmallVector<Stage> cutIntoStages(Block &graph, Depths depths) {
  moveOpsToTheirUsers(graph, depths);
  SmallVector<Stage> stages(depths.at(graph.getTerminator()) + 1);
  for (Operation &op : graph.without_terminator()) {
    if (isa<ParameterOp>(op))
      continue;
    Stage &stage = stages[depths.at(&op)];
    (runsOnWholeBatch(&op) ? stage.wholeBatchOps : stage.region).push_back(&op);
  }
  return stages;
}

} // namespace tpo
