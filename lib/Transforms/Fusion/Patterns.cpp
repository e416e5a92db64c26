#include "Patterns.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"

using namespace mlir;

namespace tpo {

bool isUnfused(Operation *op) { return isa<func::FuncOp>(op->getParentOp()); }

Operation *getSoleUser(Operation *op) {
  return op->hasOneUse() && isUnfused(*op->user_begin()) ? *op->user_begin() : nullptr;
}

SmallVector<Operation *> getUnfusedUsers(ValueRange values) {
  SmallVector<Operation *> users;
  for (const Value value : values)
    llvm::copy_if(value.getUsers(), std::back_inserter(users), isUnfused);
  llvm::sort(users, std::mem_fn(&Operation::isBeforeInBlock));
  return users;
}

void fuse(PatternRewriter &rewriter, StringRef fused, ArrayRef<Operation *> ops) {
  const auto isOutside = [&](Operation *user) { return !llvm::is_contained(ops, user); };
  SmallVector<Value> results;
  for (Operation *op : ops)
    if (op->use_empty() || llvm::any_of(op->getUsers(), isOutside))
      results.push_back(op->getResult(0));

  OperationState state(
      rewriter.getFusedLoc(llvm::map_to_vector(ops, std::mem_fn(&Operation::getLoc))), fused, {},
      ValueRange(results).getTypes());
  Block *body = &state.addRegion()->emplaceBlock();
  Operation *kernel = rewriter.create(state);
  // Backwards, which keeps the order of the uses: a value is written into the first that wants it.
  for (auto [inner, outer] : llvm::zip_equal(results, kernel->getResults())) {
    const auto uses = llvm::to_vector(llvm::make_pointer_range(inner.getUses()));
    for (OpOperand *use : llvm::reverse(uses))
      if (isOutside(use->getOwner()))
        rewriter.modifyOpInPlace(use->getOwner(), [&] { use->set(outer); });
  }
  for (Operation *op : ops)
    rewriter.moveOpBefore(op, body, body->end());
  rewriter.setInsertionPointToEnd(body);
  FusedYieldOp::create(rewriter, kernel->getLoc(), results);
}

} // namespace tpo
