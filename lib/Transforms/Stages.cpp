#include "Stages.h"

#include "Tpo/TpoOps.h"

using namespace mlir;

namespace tpo {
namespace {

/// For each op, the most attentions on any path to it.
using Depths = DenseMap<Operation *, unsigned>;

Depths computeDepths(Block &graph) {
  Depths depths;
  for (Operation &op : graph) {
    unsigned depth = 0;
    for (const Value operand : op.getOperands())
      if (Operation *producer = operand.getDefiningOp())
        depth = std::max(depth, depths.at(producer) + (isa<AttentionOp>(producer) ? 1 : 0));
    depths[&op] = depth;
  }
  return depths;
}

/// Goes backwards, so that a sum of partial sums takes its operands along.
void movePartialSumsToTheirUsers(Block &graph, Depths &depths) {
  OpBuilder builder(graph.getParentOp());
  for (Operation *op : llvm::to_vector(llvm::make_pointer_range(llvm::reverse(graph)))) {
    if (op->getNumResults() == 0 || getPlacement(op->getResult(0).getType()) != Placement::Partial)
      continue;
    builder.setInsertionPoint(op);
    DenseMap<unsigned, Operation *> copies;
    for (OpOperand &use : llvm::make_early_inc_range(op->getUses())) {
      const unsigned depth = depths.at(use.getOwner());
      Operation *&copy = copies[depth];
      if (copy == nullptr) {
        copy = builder.clone(*op);
        depths[copy] = depth;
      }
      use.set(copy->getResult(0));
    }
    depths.erase(op);
    op->erase();
  }
}

} // namespace

SmallVector<Stage> cutIntoStages(Block &graph) {
  Depths depths = computeDepths(graph);
  movePartialSumsToTheirUsers(graph, depths);
  SmallVector<Stage> stages(depths.at(graph.getTerminator()) + 1);
  for (Operation &op : graph.without_terminator()) {
    if (isa<ParameterOp>(op))
      continue;
    Stage &stage = stages[depths.at(&op)];
    (isa<AttentionOp>(op) ? stage.attentions : stage.region).push_back(&op);
  }
  return stages;
}

} // namespace tpo
