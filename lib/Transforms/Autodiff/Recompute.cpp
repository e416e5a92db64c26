#include "Recompute.h"

#include "Tpo/Stack.h"
#include "Transforms/Stages.h"

#include "mlir/IR/IRMapping.h"
#include "llvm/ADT/SetVector.h"

using namespace mlir;

namespace tpo {
namespace {

using Values = DenseSet<Value>;

bool isNorm(Operation *op) { return isa_and_present<RmsNormOp, LayerNormOp>(op); }

/// The norm writes straight into the buffer that is gathered, where a saved shard would be copied
/// out and in again. Its input is saved anyway, for its gradient.
void addGathers(func::FuncOp forward, Values &recomputed) {
  for (AllGatherOp gather : forward.getOps<AllGatherOp>()) {
    recomputed.insert(gather);
    if (isNorm(gather.getInput().getDefiningOp()))
      recomputed.insert(gather.getInput());
  }
}

/// Adds only what costs no further saved value.
void addCheapValues(func::FuncOp forward, Values &recomputed) {
  const auto isAtHand = [&](Value value) {
    return !value.getDefiningOp() || !isData(value.getType()) || recomputed.contains(value) ||
           llvm::any_of(value.getUsers(), [&](Operation *user) {
             return user->getParentOp() != forward || isa<func::ReturnOp>(user);
           });
  };
  for (Operation &op : forward.getOps())
    if ((isNorm(&op) || isa<MapOpInterface, RotaryOp>(op)) &&
        llvm::all_of(op.getOperands(), isAtHand))
      recomputed.insert_range(op.getResults());
  // A rank keeps room for the slots of all experts, so these are a layer's largest value by far.
  for (GroupedMlpOp experts : forward.getOps<GroupedMlpOp>())
    if (const Value projected = experts.getProjected())
      recomputed.insert(projected);
}

/// The input of the norm before the head, or null if there is none.
Value findFinalHiddenState(CrossEntropyOp loss) {
  Operation *op = loss.getLogits().getDefiningOp();
  while (isa_and_present<BiasOp, LinearOp, AllGatherOp>(op))
    op = op->getOperand(0).getDefiningOp();
  return isNorm(op) ? op->getOperand(0) : Value();
}

/// A layer's input is what the residual carries past its attention. The head is no layer: its
/// backward runs first, so recomputing it would free nothing.
void addWholeLayers(func::FuncOp forward, Values &recomputed) {
  const DenseMap<Operation *, unsigned> depths = computeDepths(forward.front());
  const auto bypassesAttention = [&](Operation &op) {
    return !needsWholeBatch(&op) && getPlacement(op.getResult(0).getType()) != Placement::Partial &&
           llvm::any_of(op.getUsers(),
                        [&](Operation *user) { return depths.lookup(user) > depths.at(&op); });
  };
  for (Operation &op : forward.front().without_terminator())
    if (!isa<ParameterOp>(op) && !bypassesAttention(op))
      recomputed.insert_range(op.getResults());
  for (CrossEntropyOp loss : forward.getOps<CrossEntropyOp>())
    for (const Value kept : {Value(loss), Value(loss.getLogits()), findFinalHiddenState(loss)})
      recomputed.erase(kept);
}

class Cloner {
public:
  explicit Cloner(Values recomputed) : recomputed(std::move(recomputed)) {}

  void rewriteOperands(Operation *user) {
    const SmallVector<Operation *> missing = findMissingOps(user);
    // An attention ends a region, so it goes where that cuts the fewest values in two.
    const auto lastAttention =
        llvm::find_if(llvm::reverse(missing), [](Operation *op) { return needsWholeBatch(op); });
    OpBuilder early(findQuietPoint(user));
    for (Operation *op : llvm::make_range(missing.begin(), lastAttention.base()))
      clone(early, op);
    OpBuilder late(user);
    for (Operation *op : llvm::make_range(lastAttention.base(), missing.end()))
      clone(late, op);

    for (OpOperand &operand : user->getOpOperands())
      if (recomputed.contains(operand.get()))
        operand.set(mapping.lookup(operand.get()));
  }

private:
  /// The ops of the forward pass that `user` waits for, in their order.
  [[nodiscard]] SmallVector<Operation *> findMissingOps(Operation *user) const {
    SetVector<Operation *> found;
    const auto visitOperands = [&](Operation *op) {
      for (const Value operand : op->getOperands())
        if (recomputed.contains(operand) && !mapping.contains(operand))
          found.insert(operand.getDefiningOp());
    };
    visitOperands(user);
    // NOLINTNEXTLINE(modernize-loop-convert): the list grows.
    for (size_t index = 0; index < found.size(); ++index) {
      visitOperands(found[index]);
      if (auto linear = dyn_cast<LinearOp>(found[index]); linear && linear.getAddend())
        llvm::for_each(getStack(linear).linears, visitOperands);
    }
    SmallVector<Operation *> ops(found.getArrayRef());
    llvm::sort(ops, [](Operation *lhs, Operation *rhs) { return lhs->isBeforeInBlock(rhs); });
    return ops;
  }

  /// The op after the last one before `user` that makes a shard, as a layer's gradient ends.
  [[nodiscard]] Operation *findQuietPoint(Operation *user) const {
    const auto isShard = [](Type type) { return getPlacement(type) == Placement::Split0; };
    for (Operation *previous = user->getPrevNode(); previous != nullptr;
         user = previous, previous = previous->getPrevNode())
      if (clones.contains(previous) || needsWholeBatch(previous) ||
          llvm::any_of(previous->getResultTypes(), isShard))
        break;
    return user;
  }

  void clone(OpBuilder &builder, Operation *op) {
    if (mapping.contains(op))
      return;
    auto linear = dyn_cast<LinearOp>(op);
    const Stack stack = linear ? getStack(linear) : Stack();
    if (stack.linears.size() > 1)
      cloneStack(builder, stack);
    else
      clones.insert(builder.clone(*op, mapping));
  }

  /// Its weights are one matrix, so it runs whole. The tuple keeps its unused members alive.
  void cloneStack(OpBuilder &builder, const Stack &stack) {
    SmallVector<Value> outputs;
    for (auto [linear, output] : llvm::zip_equal(stack.linears, stack.outputs)) {
      builder.clone(*linear, mapping);
      if (!stack.biases.empty())
        builder.clone(*output.getDefiningOp(), mapping);
      outputs.push_back(mapping.lookup(output));
    }
    const Location loc = stack.outputs.front().getLoc();
    auto parts = UnpackOp::create(builder, loc, PackOp::create(builder, loc, ValueRange(outputs)));
    mapping.map(stack.outputs, parts.getResults());
    clones.insert(parts);
  }

  Values recomputed;
  IRMapping mapping;
  /// Of a stack, only the last op.
  DenseSet<Operation *> clones;
};

} // namespace

void recomputeValues(func::FuncOp forward, func::FuncOp backward, Recompute recompute,
                     bool regathers) {
  Values recomputed;
  // An adapter's partial sum cannot pass between calls, and is cheap to make again.
  for (LinearOp linear : forward.getOps<LinearOp>())
    if (getPlacement(linear.getInput().getType()) == Placement::Partial)
      recomputed.insert(linear.getInput());
  if (regathers)
    addGathers(forward, recomputed);
  if (recompute == Recompute::Selective)
    addCheapValues(forward, recomputed);
  if (recompute == Recompute::Full)
    addWholeLayers(forward, recomputed);
  // Other blocks may round the logits otherwise, and a near tie would then choose another expert.
  for (TopKOp routing : forward.getOps<TopKOp>())
    recomputed.erase(routing);
  // Its gradient runs first, so recomputing it would free nothing.
  for (BalanceLossOp loss : forward.getOps<BalanceLossOp>())
    recomputed.erase(loss.getLoad());
  // The caller keeps these anyway.
  for (const Value result : forward.front().getTerminator()->getOperands())
    recomputed.erase(result);

  Cloner cloner(std::move(recomputed));
  for (Operation *op : llvm::to_vector(llvm::make_pointer_range(backward.front())))
    cloner.rewriteOperands(op);
}

} // namespace tpo
