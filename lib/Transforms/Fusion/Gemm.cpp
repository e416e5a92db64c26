#include "Patterns.h"
#include "Tpo/Stack.h"
#include "plan/Limits.h"

using namespace mlir;

namespace tpo {
namespace {

/// Gathers a linear's whole stack at its first member. One with more parts than a weight can have
/// takes several kernels.
LogicalResult fuseStack(LinearOp member, PatternRewriter &rewriter) {
  if (!isUnfused(member))
    return failure();
  const Stack stack = getStack(member);
  SmallVector<Operation *> ops;
  for (auto [index, linear, output] : llvm::enumerate(stack.linears, stack.outputs)) {
    ops.push_back(linear);
    if (!stack.biases.empty())
      ops.push_back(output.getDefiningOp());
    if ((index + 1) % plan::limits::parts == 0 || index + 1 == stack.linears.size()) {
      rewriter.setInsertionPoint(ops.front());
      fuse(rewriter, FusedGemmOp::getOperationName(), std::exchange(ops, {}));
    }
  }
  return success();
}

} // namespace

void populateGemmPatterns(RewritePatternSet &patterns) { patterns.add(fuseStack); }

} // namespace tpo
