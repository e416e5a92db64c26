#include "Graph.h"
#include "Tpo/TpoOps.h"
#include "plan/Limits.h"
#include "tpo/Transforms/Passes.h"

#include "mlir/IR/IRMapping.h"

using namespace mlir;

namespace tpo {

#define GEN_PASS_DEF_INLINECALLSPASS
#include "lib/Transforms/Passes.h.inc"

namespace {

constexpr size_t maxCallDepth = 64;

class CallInliner {
public:
  explicit CallInliner(ModuleOp module) : symbols(module), builder(module.getContext()) {}

  LogicalResult run(func::FuncOp entry) {
    active = {entry};
    for (Operation &op : llvm::make_early_inc_range(entry.getOps()))
      if (failed(replaceCallsIn(&op)))
        return failure();
    return success();
  }

private:
  /// Replaces `op` if it is a call, and otherwise the calls in its body, as a map may have.
  LogicalResult replaceCallsIn(Operation *op) {
    SmallVector<func::CallOp> calls;
    op->walk([&](func::CallOp call) { calls.push_back(call); });
    for (func::CallOp call : calls) {
      const OpBuilder::InsertionGuard guard(builder);
      builder.setInsertionPoint(call);
      const auto results = expand(call, call.getOperands(), call.getLoc());
      if (failed(results))
        return failure();
      call.replaceAllUsesWith(*results);
      call.erase();
    }
    return success();
  }

  /// Builds the callee's ops on `operands`, and gives what it returns.
  FailureOr<SmallVector<Value>> expand(func::CallOp call, ValueRange operands, Location site) {
    auto callee = symbols.lookup<func::FuncOp>(call.getCallee());
    if (failed(checkCall(call, callee)))
      return failure();
    active.push_back(callee);
    IRMapping mapping;
    mapping.map(callee.getArguments(), operands);
    const auto mapped = [&](ValueRange values) {
      return llvm::map_to_vector(values, [&](Value value) { return mapping.lookup(value); });
    };
    for (Operation &op : callee.front().without_terminator()) {
      // Calls count too, since each level of them can double the work.
      if (++opCount > plan::limits::listLength)
        return emitError(active.front().getLoc(), "the graph has more than ")
               << plan::limits::listLength
               << " ops once its calls are inlined; compile a part of it at a time";
      const Location loc = CallSiteLoc::get(op.getLoc(), site);
      if (auto inner = dyn_cast<func::CallOp>(op)) {
        const auto results = expand(inner, mapped(inner.getOperands()), loc);
        if (failed(results))
          return failure();
        mapping.map(inner.getResults(), *results);
      } else {
        Operation *copy = builder.clone(op, mapping);
        copy->setLoc(loc);
        if (failed(replaceCallsIn(copy)))
          return failure();
      }
    }
    active.pop_back();
    return SmallVector<Value>(mapped(callee.front().getTerminator()->getOperands()));
  }

  LogicalResult checkCall(func::CallOp call, func::FuncOp callee) const {
    const auto refuse = [&] {
      return emitError(call.getLoc(), "cannot inline @") << call.getCallee() << ": ";
    };
    if (const auto *first = llvm::find(active, callee); first != active.end()) {
      InFlightDiagnostic error = refuse() << "it is recursive (";
      for (func::FuncOp caller : llvm::make_range(first, active.end()))
        error << "@" << caller.getSymName() << " -> ";
      return error << "@" << call.getCallee() << "); write one call for each repetition";
    }
    if (active.size() > maxCallDepth)
      return refuse() << "calls nest more than " << maxCallDepth << " deep; flatten them";
    if (!callee.getBody().hasOneBlock() || !isa<func::ReturnOp>(callee.front().getTerminator()))
      return refuse() << "it needs a body of one block; write its ops in this file";
    if (callee->hasAttr(TpoDialect::schedulesAttrName))
      return refuse() << "its tpo.schedules would be lost; set them on the entry function";
    return failure(failed(verifyKnownAttributes(call)) || failed(verifyKnownAttributes(callee)) ||
                   failed(verifyKnownAttributes(callee, callee.getArgAttrsAttr())) ||
                   failed(verifyKnownAttributes(callee, callee.getResAttrsAttr())) ||
                   failed(verifyKnownAttributes(callee.front().getTerminator())));
  }

  SymbolTable symbols;
  OpBuilder builder;
  /// The functions that are being expanded, from the entry inwards.
  SmallVector<func::FuncOp> active;
  int64_t opCount = 0;
};

struct InlineCallsPass : impl::InlineCallsPassBase<InlineCallsPass> {
  void runOnOperation() override {
    ModuleOp module = getOperation();
    if (hasRegions(module))
      return;
    const auto functions = llvm::to_vector(module.getOps<func::FuncOp>());
    CallInliner inliner(module);
    for (func::FuncOp function : functions)
      if (function.isPublic() && failed(inliner.run(function)))
        return signalPassFailure();
    for (func::FuncOp function : functions)
      if (!function.isPublic())
        function.erase();
  }
};

} // namespace
} // namespace tpo
