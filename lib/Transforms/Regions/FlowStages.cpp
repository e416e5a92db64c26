#include "FlowStages.h"

#include "Tpo/Flow.h"

using namespace mlir;

namespace tpo {
namespace {

using Ops = DenseSet<Operation *>;

bool isReduction(Operation *op) { return isa<ReduceScatterOp, AllReduceOp>(op); }

/// What lies on the paths to an op.
struct Upstream {
  Operation *lastReduction = nullptr;
  bool hasAttention = false;
};

Operation *getLater(Operation *one, Operation *other) {
  return one == nullptr || (other != nullptr && one->isBeforeInBlock(other)) ? other : one;
}

/// The reductions that start a function. A last one is cut off as if another attention followed, so
/// that the last layer shares its function with the others.
Ops findOpeningReductions(Block &graph, bool cutsBeforeFirstAttention) {
  DenseMap<Operation *, Upstream> upstream;
  Ops opening;
  SmallVector<Operation *> sinceAttention;
  const auto open = [&](Operation *reduction) {
    if (reduction != nullptr && (cutsBeforeFirstAttention || upstream[reduction].hasAttention))
      opening.insert(reduction);
  };
  for (Operation &op : graph) {
    Upstream own;
    for (const Value operand : op.getOperands())
      if (Operation *producer = operand.getDefiningOp()) {
        const Upstream earlier = upstream.lookup(producer);
        own.lastReduction =
            getLater(own.lastReduction, isReduction(producer) ? producer : earlier.lastReduction);
        own.hasAttention |= earlier.hasAttention || isCausalAttention(producer);
      }
    upstream[&op] = own;
    if (isCausalAttention(&op)) {
      open(own.lastReduction);
      sinceAttention.clear();
    } else if (isReduction(&op)) {
      sinceAttention.push_back(&op);
    }
  }
  if (sinceAttention.size() > 1)
    open(sinceAttention.back());
  return opening;
}

/// The partial sums follow their reductions when the stages are cut.
Depths findEarliestDepths(Block &graph, const Ops &opening) {
  Depths depths;
  for (Operation &op : graph) {
    unsigned depth = 0;
    for (const Value operand : op.getOperands())
      if (Operation *producer = operand.getDefiningOp())
        depth = std::max(depth, depths.at(producer) + (runsOnWholeBatch(producer) ? 1 : 0));
    depths[&op] = depth + (opening.contains(&op) ? 1 : 0);
  }
  return depths;
}

/// The first op after the last attention that makes a partial sum for `reduction`.
Operation *findFirstPartialSum(Operation *reduction) {
  Ops needed{reduction->getOperand(0).getDefiningOp()};
  Operation *first = reduction;
  for (Operation *op = reduction->getPrevNode(); op != nullptr && !needsWholeBatch(op);
       op = op->getPrevNode())
    if (needed.contains(op) && getPlacement(op->getResult(0).getType()) == Placement::Partial) {
      first = op;
      for (const Value operand : op->getOperands())
        needed.insert(operand.getDefiningOp());
    }
  return first;
}

/// A weight gradient is written after its input gradient, and so lands in the function whose
/// reduction it can cover.
Depths countDepthsAsWritten(Block &graph, const Ops &opening) {
  const Ops firsts(llvm::from_range, llvm::map_range(opening, findFirstPartialSum));
  Depths depths;
  unsigned depth = 0;
  for (Operation &op : graph) {
    depth += firsts.contains(&op) ? 1 : 0;
    depths[&op] = depth;
    depth += runsOnWholeBatch(&op) ? 1 : 0;
  }
  return depths;
}

} // namespace

SmallVector<Stage> cutIntoFlowStages(Block &graph, StageOrder order) {
  const bool isAsWritten = order == StageOrder::AsWritten;
  // Before a forward pass's first attention lies at most the embedding, which could cover nothing.
  const Ops opening = findOpeningReductions(graph, /*cutsBeforeFirstAttention=*/isAsWritten);
  return cutIntoStages(graph, isAsWritten ? countDepthsAsWritten(graph, opening)
                                          : findEarliestDepths(graph, opening));
}

} // namespace tpo
