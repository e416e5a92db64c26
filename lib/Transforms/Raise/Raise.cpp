#include "Leftovers.h"
#include "Patterns.h"
#include "Primitives.h"
#include "Transforms/Graph.h"
#include "tpo/Transforms/Passes.h"

#include "mlir/Transforms/GreedyPatternRewriteDriver.h"

using namespace mlir;

namespace tpo {

#define GEN_PASS_DEF_RAISEPASS
#include "lib/Transforms/Passes.h.inc"

namespace {

SmallVector<Operation *> getPrimitives(func::FuncOp function) {
  return llvm::filter_to_vector(llvm::make_pointer_range(function.getOps()), raising::isPrimitive);
}

/// The patterns compare values, so what is computed twice must be one value. `--cse` would also
/// change the bodies of maps, and would give a constant the location of an unrelated equal one.
void mergeEqualPrimitives(func::FuncOp function) {
  constexpr auto flags = OperationEquivalence::IgnoreLocations;
  DenseMap<llvm::hash_code, SmallVector<Operation *, 1>> byHash;
  for (Operation *op : getPrimitives(function)) {
    if (isa<SplatOp, TileOp, SinusoidOp>(op))
      continue;
    SmallVector<Operation *, 1> &earlier = byHash[OperationEquivalence::computeHash(
        op, OperationEquivalence::directHashValue, OperationEquivalence::ignoreHashValue, flags)];
    auto *equal = llvm::find_if(earlier, [&](Operation *other) {
      return OperationEquivalence::isEquivalentTo(op, other, flags);
    });
    if (equal == earlier.end()) {
      earlier.push_back(op);
    } else {
      op->replaceAllUsesWith(*equal);
      op->erase();
    }
  }
}

void applyToPrimitives(func::FuncOp function, const FrozenRewritePatternSet &patterns) {
  // Every pattern leaves fewer or simpler primitives, so the driver always converges.
  (void)applyOpPatternsGreedily(getPrimitives(function), patterns,
                                GreedyRewriteConfig()
                                    .setStrictness(GreedyRewriteStrictness::ExistingAndNewOps)
                                    .enableFolding(false)
                                    .enableConstantCSE(false));
  // A dead op would count as a user in the next stage.
  pruneGraph(function);
}

struct RaisePass : impl::RaisePassBase<RaisePass> {
  LogicalResult initialize(MLIRContext *context) override {
    const auto freeze = [&](void (*populate)(RewritePatternSet &)) {
      RewritePatternSet patterns(context);
      populate(patterns);
      return FrozenRewritePatternSet(std::move(patterns));
    };
    simplifications = freeze(raising::populateSimplifyPatterns);
    stages = llvm::map_to_vector(
        std::array{raising::populateNormPatterns, raising::populateRotaryPatterns,
                   raising::populateActivationPatterns, raising::populateShortFormPatterns,
                   raising::populateMapPatterns},
        freeze);
    return success();
  }

  void runOnOperation() override {
    for (func::FuncOp function : getOperation().getOps<func::FuncOp>()) {
      // Later passes refuse a function of several blocks.
      if (!function.getBody().hasOneBlock() || getPrimitives(function).empty())
        continue;
      applyToPrimitives(function, simplifications);
      mergeEqualPrimitives(function);
      for (const FrozenRewritePatternSet &patterns : stages)
        applyToPrimitives(function, patterns);
      if (failed(raising::reportLeftovers(function)))
        signalPassFailure();
    }
  }

  FrozenRewritePatternSet simplifications;
  SmallVector<FrozenRewritePatternSet> stages;
};

} // namespace
} // namespace tpo
