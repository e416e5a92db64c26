#include "Graph.h"
#include "Tpo/TpoOps.h"
#include "tpo/Transforms/Passes.h"

#include "llvm/ADT/MapVector.h"

using namespace mlir;

namespace tpo {

#define GEN_PASS_DEF_ABSORBADAPTERSPASS
#include "lib/Transforms/Passes.h.inc"

namespace {

/// sum = output + scale * up(down(x)), where `output` is base(x) with its reduction and its bias.
struct Adapter {
  AddOp sum;
  Value output;
  LinearOp base;
  LinearOp down;
  LinearOp up;
  double scale = 1;
};

/// The input of the `Op` that makes `value` for one user, or else `value`.
template <typename Op>
Value lookThrough(Value value) {
  auto op = value.getDefiningOp<Op>();
  return op && value.hasOneUse() ? op->getOperand(0) : value;
}

bool isPlain(LinearOp linear) { return linear && !linear.getAddend() && linear.getScale() == 1; }

bool liesAs(Value value, Placement placement) { return getPlacement(value.getType()) == placement; }

std::optional<Adapter> matchAdapter(AddOp sum, Value output, Value update) {
  Adapter found{sum, output};
  if (auto scale = update.getDefiningOp<ScaleOp>())
    found.scale = scale.getFactor().convertToDouble();
  found.up = lookThrough<ScaleOp>(update).getDefiningOp<LinearOp>();
  found.base = lookThrough<AllReduceOp>(lookThrough<BiasOp>(output)).getDefiningOp<LinearOp>();
  if (!isPlain(found.up) || !found.base || !found.up->hasOneUse() || !found.base->hasOneUse())
    return std::nullopt;
  found.down = lookThrough<AllReduceOp>(found.up.getInput()).getDefiningOp<LinearOp>();
  if (!isPlain(found.down) || found.down.getInput() != found.base.getInput())
    return std::nullopt;
  const bool isColumnParallel = liesAs(found.base, Placement::Split1) &&
                                found.up.getType() == found.base.getType() &&
                                liesAs(found.down, Placement::Replicated);
  const bool isRowParallel = liesAs(found.base, Placement::Partial) &&
                             liesAs(found.down, Placement::Partial) &&
                             liesAs(found.up, Placement::Replicated);
  return isColumnParallel || isRowParallel ? std::optional(found) : std::nullopt;
}

bool splitsColumns(Operation *op) {
  return isa<LinearOp>(op) && liesAs(op->getResult(0), Placement::Split1);
}

/// The first half of an adapter may run on a rank's own rows, and have its result gathered. Where
/// its input is gathered anyway, this lets it read that instead.
void reuseGather(LinearOp down) {
  auto gather = down->hasOneUse() ? dyn_cast<AllGatherOp>(*down->user_begin()) : AllGatherOp();
  if (!isPlain(down) || !gather || !llvm::all_of(gather->getUsers(), splitsColumns))
    return;
  for (Operation *other : down.getInput().getUsers())
    if (isa<AllGatherOp>(other) && other->isBeforeInBlock(gather) &&
        llvm::any_of(other->getUsers(), splitsColumns)) {
      OpBuilder builder(gather);
      gather.getResult().replaceAllUsesWith(LinearOp::create(
          builder, down.getLoc(), gather.getType(), other->getResult(0), down.getWeight()));
      return;
    }
}

void hoist(Operation *op, Operation *before) {
  if (op != nullptr && before->isBeforeInBlock(op))
    op->moveBefore(before);
}

class Absorber {
public:
  explicit Absorber(func::FuncOp entry) : entry(entry) {
    for (LinearOp linear : entry.getOps<LinearOp>())
      firstStack = std::max(firstStack, linear.getStack() + 1);
  }

  /// Takes one adapter of each linear. Returns whether there were any.
  bool runOnce() {
    llvm::MapVector<Value, SmallVector<Adapter>> byInput;
    for (AddOp sum : entry.getOps<AddOp>())
      for (const unsigned side : {0, 1})
        if (auto adapter = matchAdapter(sum, sum->getOperand(side), sum->getOperand(1 - side))) {
          byInput[adapter->base.getInput()].push_back(*adapter);
          break;
        }
    for (auto &[input, adapters] : byInput)
      absorb(adapters);
    pruneGraph(entry);
    return !byInput.empty();
  }

private:
  void absorb(MutableArrayRef<Adapter> adapters) const {
    // An earlier rewrite may have replaced the input that they were found by.
    const size_t bases = llvm::count_if(adapters.front().base.getInput().getUsers(), splitsColumns);
    Operation *first = adapters.front().base;
    for (Adapter &adapter : adapters)
      first = adapter.base->isBeforeInBlock(first) ? adapter.base : first;
    const bool isStackWhole = bases == adapters.size();
    // Scaled in its first half, an adapter is only more depth for its linear's GEMM.
    const double scale = adapters.front().scale;
    const bool scalesFirst = llvm::all_of(adapters, [&](Adapter &adapter) {
      return adapter.scale == scale && adapter.down->hasOneUse();
    });

    for (auto [index, adapter] : llvm::enumerate(adapters)) {
      // The first halves run as one product, apart from the model's weights, which then need no
      // copy. The second halves each write a buffer of their own.
      adapter.down.setStack(firstStack);
      if (scalesFirst)
        adapter.down.setScale(std::exchange(adapter.scale, 1));
      const uint64_t stack = firstStack + 1 + index;
      if (liesAs(adapter.base, Placement::Partial))
        addBefore(adapter, adapter.base, stack);
      else if (isStackWhole)
        addBefore(adapter, first, stack);
      else
        addAfter(adapter, stack);
    }
  }

  static LinearOp createUp(Adapter &adapter, Operation *before, Value addend, uint64_t stack) {
    OpBuilder builder(before);
    return LinearOp::create(builder, adapter.up.getLoc(), adapter.base.getType(), adapter.down,
                            adapter.up.getWeight(), addend, stack, adapter.scale);
  }

  static void addBefore(Adapter &adapter, Operation *first, uint64_t stack) {
    hoist(adapter.down.getWeight().getDefiningOp(), first);
    hoist(adapter.down, first);
    hoist(adapter.up.getWeight().getDefiningOp(), first);
    const Value update = createUp(adapter, first, adapter.base.getAddend(), stack);
    adapter.base.getAddendMutable().assign(update);
    adapter.sum.getResult().replaceAllUsesWith(adapter.output);
  }

  static void addAfter(Adapter &adapter, uint64_t stack) {
    const Value total = createUp(adapter, adapter.sum, adapter.output, stack);
    adapter.sum.getResult().replaceAllUsesWith(total);
  }

  func::FuncOp entry;
  /// No linear has had this number, or a higher one.
  uint64_t firstStack = 0;
};

struct AbsorbAdaptersPass : impl::AbsorbAdaptersPassBase<AbsorbAdaptersPass> {
  void runOnOperation() override {
    if (hasRegions(getOperation()) || findBackward(getOperation()))
      return;
    FailureOr<func::FuncOp> entry = findEntry(getOperation());
    if (failed(entry) || failed(checkIsSharded(*entry)))
      return signalPassFailure();
    for (const LinearOp linear : llvm::to_vector(entry->getOps<LinearOp>()))
      reuseGather(linear);
    pruneGraph(*entry);
    for (Absorber absorber(*entry); absorber.runOnce();) {
    }
  }
};

} // namespace
} // namespace tpo
