#include "Graph.h"
#include "Tpo/TpoOps.h"
#include "tpo/Transforms/Passes.h"

using namespace mlir;

namespace tpo {

#define GEN_PASS_DEF_KEEPREFERENCEPASS
#include "lib/Transforms/Passes.h.inc"

namespace {

/// The reference has only plain linears.
void spellOut(LinearOp linear) {
  ImplicitLocOpBuilder builder(linear.getLoc(), linear);
  const Type type = linear.getType();
  Value result = LinearOp::create(builder, type, linear.getInput(), linear.getWeight());
  if (linear.getScale() != 1)
    result = ScaleOp::create(builder, type, result, APFloat(linear.getScale()));
  if (linear.getAddend())
    result = AddOp::create(builder, type, result, linear.getAddend());
  linear.getResult().replaceAllUsesWith(result);
  linear.erase();
}

/// Tensors are global, so a collective is the identity once layouts are gone.
void forgetRanks(func::FuncOp function) {
  for (LinearOp linear : llvm::make_early_inc_range(function.getOps<LinearOp>()))
    if (linear.getAddend() || linear.getScale() != 1)
      spellOut(linear);
  for (Value argument : function.getArguments())
    argument.setType(withoutLayout(argument.getType()));
  for (Operation &op : llvm::make_early_inc_range(function.front().without_terminator())) {
    for (Value result : op.getResults())
      result.setType(withoutLayout(result.getType()));
    if (op.hasTrait<Relayout>()) {
      op.replaceAllUsesWith(op.getOperands());
      op.erase();
    }
  }
  updateFunctionType(function);
  function->removeAttr(TpoDialect::schedulesAttrName);
}

struct KeepReferencePass : impl::KeepReferencePassBase<KeepReferencePass> {
  void runOnOperation() override {
    ModuleOp module = getOperation();
    if (Operation *existing = module.lookupSymbol(TpoDialect::referenceModuleName)) {
      if (isa<ModuleOp>(existing))
        return;
      emitError(existing->getLoc(), "the name @reference is reserved; choose another");
      return signalPassFailure();
    }
    if (findBackward(module)) {
      emitError(module.getLoc(), "the module is differentiated and has no reference; run "
                                 "--tpo-keep-reference before --tpo-differentiate");
      return signalPassFailure();
    }
    FailureOr<func::FuncOp> entry = findEntry(module);
    if (failed(entry) || failed(refuseAdviceOnlyOps(*entry)) || failed(checkAndPruneGraph(*entry)))
      return signalPassFailure();

    auto builder = OpBuilder::atBlockEnd(module.getBody());
    auto reference = ModuleOp::create(builder, module.getLoc(), TpoDialect::referenceModuleName);
    builder.setInsertionPointToStart(reference.getBody());
    forgetRanks(cast<func::FuncOp>(builder.clone(**entry)));
  }
};

} // namespace
} // namespace tpo
