#include "Tpo/TpoOps.h"
#include "Transforms/Graph.h"
#include "tpo/Transforms/Passes.h"

#include "mlir/IR/IRMapping.h"
#include "mlir/Transforms/GreedyPatternRewriteDriver.h"

using namespace mlir;

namespace tpo {

#define GEN_PASS_DEF_DECOMPOSEALLREDUCEPASS
#include "lib/Transforms/Passes.h.inc"

namespace {

/// Whether `op` computes every row on every rank, and could compute just a rank's own.
bool canRunOnLocalRows(Operation *op) {
  auto sharded = dyn_cast<ShardingOpInterface>(op);
  if (!sharded || op->hasTrait<Relayout>() ||
      getPlacement(op->getResult(0).getType()) != Placement::Replicated)
    return false;
  return llvm::any_of(sharded.getShardingRule().signatures, [](const Signature &signature) {
    return signature.result == Placement::Split0;
  });
}

/// Whether `value` is an all-gather that disappears once its users run on local rows. Sinking past
/// only some users would add a second all-gather.
bool isAvoidableGather(Value value) {
  return value.getDefiningOp<AllGatherOp>() && llvm::all_of(value.getUsers(), [](Operation *user) {
           return isa<LocalRowsOp>(user) || canRunOnLocalRows(user);
         });
}

/// all_reduce(x) -> all_gather(reduce_scatter(x))
struct SplitAllReduce : OpRewritePattern<AllReduceOp> {
  using Base::Base;

  LogicalResult matchAndRewrite(AllReduceOp op, PatternRewriter &rewriter) const override {
    const Value shard = ReduceScatterOp::create(rewriter, op.getLoc(), op.getInput());
    rewriter.replaceOpWithNewOp<AllGatherOp>(op, shard);
    return success();
  }
};

/// f(all_gather(x), y) -> all_gather(f(x, local_rows(y)))
struct SinkAllGather : OpInterfaceRewritePattern<ShardingOpInterface> {
  using Base::Base;

  LogicalResult matchAndRewrite(ShardingOpInterface op, PatternRewriter &rewriter) const override {
    if (!canRunOnLocalRows(op))
      return rewriter.notifyMatchFailure(op, "not a replicated op that works row by row");
    if (llvm::none_of(op->getOperands(), isAvoidableGather))
      return rewriter.notifyMatchFailure(op, "no all-gather would be saved");

    IRMapping toLocalRows;
    for (const Value operand : op->getOperands())
      if (isActivation(operand.getType()))
        toLocalRows.map(operand, rewriter.createOrFold<LocalRowsOp>(op.getLoc(), operand));
    Operation *local = rewriter.clone(*op, toLocalRows);
    SmallVector<Value> gathered;
    for (Value shard : local->getResults()) {
      rewriter.modifyOpInPlace(
          local, [&] { shard.setType(withPlacement(shard.getType(), Placement::Split0)); });
      gathered.push_back(AllGatherOp::create(rewriter, op.getLoc(), shard));
    }
    rewriter.replaceOp(op, gathered);
    return success();
  }
};

/// local_rows(f()) -> f(), for an op that reads no activation, such as a position embedding.
struct MakeOnlyLocalRows : OpRewritePattern<LocalRowsOp> {
  using Base::Base;

  LogicalResult matchAndRewrite(LocalRowsOp op, PatternRewriter &rewriter) const override {
    Operation *source = op.getInput().getDefiningOp();
    if (source == nullptr || !canRunOnLocalRows(source) ||
        llvm::any_of(source->getOperandTypes(), isActivation))
      return rewriter.notifyMatchFailure(op, "its input is not made from parameters alone");
    Operation *shard = rewriter.clone(*source);
    rewriter.modifyOpInPlace(shard, [&] { shard->getResult(0).setType(op.getType()); });
    rewriter.replaceOp(op, shard);
    return success();
  }
};

struct DecomposeAllReducePass : impl::DecomposeAllReducePassBase<DecomposeAllReducePass> {
  void runOnOperation() override {
    const FailureOr<func::FuncOp> entry = findEntry(getOperation());
    if (failed(entry))
      return signalPassFailure();
    // The two entry points have agreed on what is saved.
    if (findBackward(getOperation()))
      return;
    RewritePatternSet patterns(&getContext());
    patterns.add<SplitAllReduce, SinkAllGather, MakeOnlyLocalRows>(&getContext());
    // All-gathers only ever move down, so the rewrites end.
    const GreedyRewriteConfig config =
        GreedyRewriteConfig().setUseTopDownTraversal().setMaxIterations(
            GreedyRewriteConfig::kNoLimit);
    if (failed(applyPatternsGreedily(*entry, std::move(patterns), config)))
      signalPassFailure();
  }
};

} // namespace
} // namespace tpo
