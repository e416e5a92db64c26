#include "Graph.h"

#include "Tpo/ElementTypes.h"
#include "Tpo/TpoOps.h"
#include "plan/Limits.h"

using namespace mlir;

namespace tpo {
namespace {

/// Of the ops that are MLIR's, and have no verifier of ours.
LogicalResult checkAttributes(func::FuncOp entry) {
  return failure(failed(verifyKnownAttributes(entry->getParentOp())) ||
                 failed(verifyKnownAttributes(entry)) ||
                 failed(verifyKnownAttributes(entry, entry.getArgAttrsAttr())) ||
                 failed(verifyKnownAttributes(entry, entry.getResAttrsAttr())) ||
                 failed(verifyKnownAttributes(entry.front().getTerminator())));
}

LogicalResult checkSignature(func::FuncOp entry) {
  for (const BlockArgument argument : entry.getArguments()) {
    const Type type = argument.getType();
    if (!isActivation(type) && !isa<IdsType, RoutingType, SequencesType>(type))
      return emitError(entry.getLoc(), "argument ")
             << argument.getArgNumber() << " has type " << type
             << "; pass ?xW tensors of bf16, f16 or f32 or !tpo.ids, and take weights from "
                "tpo.parameter";
    if (getPlacement(type) == Placement::Partial)
      return emitError(entry.getLoc(), "argument ")
             << argument.getArgNumber() << " is a partial sum; pass it replicated or split";
  }
  if (llvm::count_if(entry.getArgumentTypes(), llvm::IsaPred<SequencesType>) > 1)
    return emitError(entry.getLoc(), "a batch has one set of sequences; keep one !tpo.sequences "
                                     "argument");
  if (entry.getNumResults() == 0)
    return emitError(entry.getLoc(), "the graph has no result; return an activation");
  for (auto [index, type] : llvm::enumerate(entry.getResultTypes()))
    if (!isActivation(type) && !isa<RoutingType, TotalsType>(type))
      return emitError(entry.getLoc(), "result ")
             << index << " has type " << type << "; return only activations and !tpo.totals";
  return success();
}

LogicalResult checkWidths(ValueRange values) {
  for (const Value value : values) {
    auto type = dyn_cast<RankedTensorType>(value.getType());
    if (!type)
      continue;
    const int64_t size = *llvm::max_element(type.getShape());
    if (size > plan::limits::width)
      return emitError(value.getLoc(), "a dimension of ")
             << size << " is over the limit; use at most " << plan::limits::width;
  }
  return success();
}

LogicalResult checkParametersAgree(func::FuncOp entry) {
  llvm::StringMap<ParameterOp> firsts;
  for (ParameterOp parameter : entry.getOps<ParameterOp>()) {
    ParameterOp first = firsts.try_emplace(parameter.getName(), parameter).first->second;
    if (withoutLayout(parameter.getType()) != withoutLayout(first.getType()))
      return emitError(parameter.getLoc(), "parameter '")
             << parameter.getName() << "' is both " << withoutLayout(first.getType()) << " and "
             << withoutLayout(parameter.getType()) << "; give the two different names";
    if (parameter->getAttrDictionary() != first->getAttrDictionary())
      return emitError(parameter.getLoc(), "parameter '")
             << parameter.getName()
             << "' is written twice, with another source or with only one frozen; write it once";
  }
  return success();
}

LogicalResult checkBody(func::FuncOp entry) {
  if (failed(checkWidths(entry.getArguments())))
    return failure();
  for (Operation &op : entry.front().without_terminator()) {
    if (op.walk([](func::CallOp) { return WalkResult::interrupt(); }).wasInterrupted())
      return emitError(op.getLoc(), "this call is not inlined; run --tpo-inline-calls first");
    if (!isa_and_present<TpoDialect>(op.getDialect()))
      return emitError(op.getLoc(), "cannot compile '")
             << op.getName() << "'; write the graph with tpo ops and func.call only";
    if (failed(checkWidths(op.getResults())))
      return failure();
  }
  return failure(failed(checkParametersAgree(entry)) ||
                 failed(checkElementTypes(entry->getParentOfType<ModuleOp>())));
}

LogicalResult checkIsForwardOnly(func::FuncOp entry) {
  for (Operation &op : entry.front().without_terminator()) {
    auto parameter = dyn_cast<ParameterOp>(op);
    const bool isForward = parameter ? !parameter.getGradient()
                                     : isa<ShardingOpInterface, DerivativeOpInterface>(op) &&
                                           (op.getNumResults() == 1 ||
                                            llvm::all_of(op.getResultTypes(), isActivation));
    if (!isForward)
      return emitError(op.getLoc(), "this '")
             << op.getName()
             << "' is for --tpo-differentiate to write; write only the forward pass";
    if (isa<CrossEntropyOp>(op) && op.getResult(0).hasNUsesOrMore(2))
      return emitError(op.getLoc(),
                       "these losses are summed more than once; keep one tpo.loss_sum");
  }
  return success();
}

} // namespace

FailureOr<func::FuncOp> findEntry(ModuleOp module) {
  for (Operation &op : module.getOps())
    if (op.getName().getDialectNamespace() == "sched")
      return emitError(op.getLoc(), "the module is already scheduled; turn it into a plan with "
                                    "tpo-translate --export-plan");
  const func::FuncOp backward = findBackward(module);
  SmallVector<func::FuncOp> entries;
  for (func::FuncOp function : module.getOps<func::FuncOp>())
    if (function.isPublic() && function != backward)
      entries.push_back(function);
  if (entries.size() != 1)
    return emitError(module.getLoc(), "the module has ")
           << entries.size() << " public functions; give it exactly one, as the entry point";
  return entries.front();
}

func::FuncOp findBackward(ModuleOp module) {
  for (func::FuncOp function : module.getOps<func::FuncOp>())
    if (function.isPublic() && function->hasAttr(TpoDialect::backwardAttrName))
      return function;
  return {};
}

bool hasRegions(ModuleOp module) {
  return llvm::any_of(module.getOps<func::FuncOp>(), [](func::FuncOp function) {
    return function.isPrivate() && (function->hasAttr(TpoDialect::regionAttrName) ||
                                    function->hasAttr(TpoDialect::attentionAttrName) ||
                                    function->hasAttr(TpoDialect::wholeBatchAttrName));
  });
}

LogicalResult checkAndPruneGraph(func::FuncOp entry) {
  if (!entry.getBody().hasOneBlock())
    return emitError(entry.getLoc(), "the graph has several blocks; write it as one");
  const bool isDifferentiated = findBackward(entry->getParentOfType<ModuleOp>()) != nullptr;
  if (failed(checkAttributes(entry)) || (!isDifferentiated && failed(checkSignature(entry))) ||
      failed(checkBody(entry)) || (!isDifferentiated && failed(checkIsForwardOnly(entry))))
    return failure();
  pruneGraph(entry);
  return success();
}

LogicalResult checkIsSharded(func::FuncOp entry) {
  const auto lacksLayout = [](Type type) {
    return isa<RankedTensorType>(type) && !getPlacement(type);
  };
  for (Operation &op : entry.front())
    if (llvm::any_of(op.getOperandTypes(), lacksLayout))
      return emitError(op.getLoc(), "'")
             << op.getName() << "' has an operand with no layout; run --tpo-shard first";
  return success();
}

void pruneGraph(func::FuncOp function) {
  for (Operation &op : llvm::make_early_inc_range(llvm::reverse(function.front())))
    if (isOpTriviallyDead(&op))
      op.erase();
}

void updateFunctionType(func::FuncOp function) {
  Block &body = function.front();
  function.setType(FunctionType::get(function.getContext(), body.getArgumentTypes(),
                                     body.getTerminator()->getOperandTypes()));
}

} // namespace tpo
