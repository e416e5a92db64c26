// The kernels over whole rows: reduce_add_norm, and its gradient norm_grad.
#include "Patterns.h"

using namespace mlir;

namespace tpo {
namespace {

/// Ops of which each is the sole user of the one before.
struct Chain {
  /// Appends the next op if it is one of `Ops`.
  template <typename... Ops>
  void take() {
    if (!isa_and_present<Ops...>(next))
      return;
    ops.push_back(next);
    next = getSoleUser(next);
  }

  Operation *next;
  SmallVector<Operation *> ops;
};

template <typename First>
LogicalResult fuseReduceAddNorm(First first, PatternRewriter &rewriter) {
  if (!isUnfused(first))
    return failure();
  Chain chain{first};
  chain.take<ReduceScatterOp, AllReduceOp>();
  chain.take<BiasOp>();
  chain.take<AddOp>();
  // The residual may be made after `first`, and the sum may be read before its norm.
  Operation *last = chain.ops.empty() ? first.getOperation() : chain.ops.back();
  const SmallVector<Operation *> readers =
      chain.ops.empty() ? SmallVector<Operation *>{last} : getUnfusedUsers(last->getResults());
  const auto *norm =
      llvm::find_if(readers, [](Operation *op) { return isRowNorm(op) && !isa<NormGradOp>(op); });
  if (norm != readers.end())
    chain.ops.push_back(*norm);
  if (chain.ops.empty())
    return failure();
  rewriter.setInsertionPoint(last);
  fuse(rewriter, FusedReduceAddNormOp::getOperationName(), chain.ops);
  return success();
}

template <typename First>
LogicalResult fuseNormGrad(First first, PatternRewriter &rewriter) {
  Chain chain{first};
  chain.take<ReduceScatterOp>();
  auto norm = dyn_cast_if_present<NormGradOp>(chain.next);
  if (!isUnfused(first) || !norm || !isRowNorm(norm) ||
      (!chain.ops.empty() && norm.getOutputGrad() != first.getResult()))
    return failure();
  chain.take<NormGradOp>();
  chain.take<AddOp>();
  // The norm's input and the residual may be made after `first`.
  rewriter.setInsertionPoint(chain.ops.back());
  fuse(rewriter, FusedNormGradOp::getOperationName(), chain.ops);
  return success();
}

} // namespace

void populateReduceAddNormPatterns(RewritePatternSet &patterns) {
  // A reduce-scatter goes to the gradient of a norm if it can.
  patterns.add(fuseNormGrad<ReduceScatterOp>, /*benefit=*/2)
      .add(fuseNormGrad<NormGradOp>)
      .add(fuseReduceAddNorm<ReduceScatterOp>)
      .add(fuseReduceAddNorm<AllReduceOp>)
      .add(fuseReduceAddNorm<BiasOp>)
      .add(fuseReduceAddNorm<AddOp>)
      .add(fuseReduceAddNorm<RmsNormOp>)
      .add(fuseReduceAddNorm<LayerNormOp>);
}

} // namespace tpo
