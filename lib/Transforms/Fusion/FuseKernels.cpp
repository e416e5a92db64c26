#include "FuseKernels.h"

#include "Patterns.h"
#include "Transforms/Graph.h"
#include "tpo/Transforms/Passes.h"

#include "mlir/Transforms/GreedyPatternRewriteDriver.h"

using namespace mlir;

namespace tpo {

#define GEN_PASS_DEF_FUSEKERNELSPASS
#include "lib/Transforms/Passes.h.inc"

void fuseKernels(ModuleOp module) {
  // In program order, so that a chain is met at its first op, and the earlier of two chains takes
  // the add in which they meet.
  const GreedyRewriteConfig config =
      GreedyRewriteConfig()
          .setUseTopDownTraversal()
          .enableFolding(false)
          .enableConstantCSE(false)
          .setRegionSimplificationLevel(GreedySimplifyRegionLevel::Disabled);
  const auto apply = [&](auto... populate) {
    RewritePatternSet patterns(module.getContext());
    (populate(patterns), ...);
    const FrozenRewritePatternSet frozen(std::move(patterns));
    // No pattern matches what is fused, so the driver always converges.
    for (func::FuncOp function : module.getOps<func::FuncOp>())
      if (function.isPrivate() && function.getBody().hasOneBlock())
        (void)applyPatternsGreedily(function, frozen, config);
  };
  // A pack comes after its parts, each of which would have taken a kernel of its own by then.
  apply(populatePackPatterns);
  apply(populateGemmPatterns, populateReduceAddNormPatterns, populateQkNormRopePatterns);
}

namespace {

struct FuseKernelsPass : impl::FuseKernelsPassBase<FuseKernelsPass> {
  void runOnOperation() override {
    if (!hasRegions(getOperation())) {
      emitError(getOperation().getLoc(), "the module has no regions; run --tpo-form-regions first");
      return signalPassFailure();
    }
    fuseKernels(getOperation());
  }
};

} // namespace
} // namespace tpo
