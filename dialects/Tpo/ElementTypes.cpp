#include "Tpo/ElementTypes.h"

#include "Tpo/TpoOps.h"

#include "mlir/Interfaces/FunctionInterfaces.h"

using namespace mlir;

namespace tpo {
namespace {

SmallVector<Operation *> getGraphOps(ModuleOp module) {
  SmallVector<Operation *> ops;
  for (FunctionOpInterface function : module.getOps<FunctionOpInterface>())
    for (Operation &op : function.getFunctionBody().getOps())
      if (isa_and_present<TpoDialect>(op.getDialect()))
        ops.push_back(&op);
  return ops;
}

SmallVector<Type> getElementTypes(TypeRange types) {
  SmallVector<Type> elements;
  for (const Type type : types)
    for (const Type part : getParts(type))
      if (const auto tensor = dyn_cast<RankedTensorType>(part))
        elements.push_back(tensor.getElementType());
  return elements;
}

/// Of those tensors of `op` that must have the plan's type.
SmallVector<Type> getBoundElementTypes(Operation *op) {
  SmallVector<Type> types;
  // Spelling out a map's launch is slow, and would find nothing.
  if (isa<MapOpInterface>(op))
    return types;
  if (auto kernel = dyn_cast<KernelOpInterface>(op)) {
    const KernelUse use = kernel.getKernelUse();
    for (auto [spec, value] : llvm::zip_equal(use.kernel->operands, use.operands))
      if (value && !spec.takesAnyFloat && !spec.element)
        types.push_back(value.getType());
  } else if (!isa<ParameterOp, AddOp, BiasGradOp, AllGatherOp, LocalRowsOp, PackOp, UnpackOp>(op)) {
    llvm::append_range(types, op->getOperandTypes());
    llvm::append_range(types, op->getResultTypes());
  }
  return getElementTypes(types);
}

/// The op that decides the plan's type, or null.
Operation *findDecidingOp(ArrayRef<Operation *> ops) {
  const auto *found = llvm::find_if(ops, llvm::IsaPred<LinearOp>);
  if (found == ops.end())
    found = llvm::find_if(ops, [](Operation *op) { return !getBoundElementTypes(op).empty(); });
  return found == ops.end() ? nullptr : *found;
}

} // namespace

Type getPlanElementType(ModuleOp module) {
  const SmallVector<Operation *> ops = getGraphOps(module);
  if (Operation *deciding = findDecidingOp(ops))
    return getBoundElementTypes(deciding).front();
  SmallVector<Type> used;
  for (Operation *op : ops) {
    used.append(getElementTypes(op->getOperandTypes()));
    used.append(getElementTypes(op->getResultTypes()));
  }
  for (FunctionOpInterface function : module.getOps<FunctionOpInterface>())
    used.append(getElementTypes(function.getResultTypes()));
  Builder builder(module);
  for (const Type type : {builder.getBF16Type(), builder.getF16Type(), builder.getF32Type()})
    if (llvm::is_contained(used, type))
      return type;
  return builder.getBF16Type();
}

LogicalResult checkElementTypes(ModuleOp module) {
  const SmallVector<Operation *> ops = getGraphOps(module);
  Operation *deciding = findDecidingOp(ops);
  if (deciding == nullptr)
    return success();
  const Type wanted = getBoundElementTypes(deciding).front();
  for (Operation *op : ops)
    for (const Type type : getBoundElementTypes(op))
      if (type != wanted) {
        InFlightDiagnostic error = emitError(op->getLoc(), "'")
                                   << op->getName() << "' is given " << type
                                   << ", but takes only the plan's element type, " << wanted
                                   << "; convert its operands with tpo.map";
        error.attachNote(deciding->getLoc()) << "this op gives the plan its element type";
        return error;
      }
  return success();
}

} // namespace tpo
