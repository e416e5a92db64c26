#include "Graph.h"

#include "Tpo/TpoOps.h"
#include "plan/Limits.h"

#include "mlir/IR/TypeUtilities.h"

using namespace mlir;

namespace tpo {
namespace {

LogicalResult checkSignature(func::FuncOp entry) {
  for (const BlockArgument argument : entry.getArguments()) {
    const Type type = argument.getType();
    if (!isActivation(type) && !isa<SequencesType>(type))
      return emitError(entry.getLoc(), "argument ")
             << argument.getArgNumber() << " has type " << type
             << "; pass ?xW tensors of bf16, f16 or f32, and take weights from tpo.parameter";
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
    if (!isActivation(type))
      return emitError(entry.getLoc(), "result ")
             << index << " has type " << type << "; return only activations";
  return success();
}

LogicalResult checkTensor(Value value, Type element) {
  auto type = dyn_cast<RankedTensorType>(value.getType());
  if (!type)
    return success();
  if (type.getElementType() != element)
    return emitError(value.getLoc(), "the graph mixes ")
           << element << " and " << type.getElementType() << "; use one element type";
  const int64_t size = *llvm::max_element(type.getShape());
  if (size > plan::limits::width)
    return emitError(value.getLoc(), "a dimension of ")
           << size << " is over the limit; use at most " << plan::limits::width;
  return success();
}

LogicalResult checkBody(func::FuncOp entry) {
  const Type element = getElementTypeOrSelf(entry.getResultTypes().front());
  for (const Value argument : entry.getArguments())
    if (failed(checkTensor(argument, element)))
      return failure();

  llvm::StringMap<Type> parameterTypes;
  for (Operation &op : entry.front().without_terminator()) {
    if (!isa_and_present<TpoDialect>(op.getDialect()))
      return emitError(op.getLoc(), "cannot compile '")
             << op.getName() << "'; write the whole graph in one function, with tpo ops only";
    if (failed(checkTensor(op.getResult(0), element)))
      return failure();
    auto parameter = dyn_cast<ParameterOp>(op);
    if (!parameter)
      continue;
    const Type type = withoutLayout(parameter.getType());
    const Type first = parameterTypes.try_emplace(parameter.getName(), type).first->second;
    if (type != first)
      return emitError(op.getLoc(), "parameter '")
             << parameter.getName() << "' is both " << first << " and " << type
             << "; give the two different names";
  }
  return success();
}

} // namespace

FailureOr<func::FuncOp> findEntry(ModuleOp module) {
  for (Operation &op : module.getOps())
    if (op.getName().getDialectNamespace() == "sched")
      return emitError(op.getLoc(), "the module is already scheduled; turn it into a plan with "
                                    "tpo-translate --export-plan");
  SmallVector<func::FuncOp> entries;
  for (func::FuncOp function : module.getOps<func::FuncOp>())
    if (function.isPublic())
      entries.push_back(function);
  if (entries.size() != 1)
    return emitError(module.getLoc(), "the module has ")
           << entries.size() << " public functions; give it exactly one, as the entry point";
  return entries.front();
}

bool hasRegions(ModuleOp module) {
  return llvm::any_of(module.getOps<func::FuncOp>(), [](func::FuncOp function) {
    return function.isPrivate() && (function->hasAttr(TpoDialect::regionAttrName) ||
                                    function->hasAttr(TpoDialect::attentionAttrName));
  });
}

LogicalResult checkAndPruneGraph(func::FuncOp entry) {
  if (!entry.getBody().hasOneBlock())
    return emitError(entry.getLoc(), "the graph has several blocks; write it as one");
  if (failed(checkSignature(entry)) || failed(checkBody(entry)))
    return failure();
  for (Operation &op : llvm::make_early_inc_range(llvm::reverse(entry.front())))
    if (isOpTriviallyDead(&op))
      op.erase();
  return success();
}

void updateFunctionType(func::FuncOp function) {
  Block &body = function.front();
  function.setType(FunctionType::get(function.getContext(), body.getArgumentTypes(),
                                     body.getTerminator()->getOperandTypes()));
}

} // namespace tpo
