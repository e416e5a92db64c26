// Each tensor has its own element type, but most kernels take only one: the plan's.
#pragma once

#include "mlir/IR/BuiltinOps.h"

namespace tpo {

/// That of the first linear, or else of the first op whose kernel takes no other. If every op takes
/// any type, it is the first of bf16, f16 and f32 that the graph uses.
mlir::Type getPlanElementType(mlir::ModuleOp module);

/// Reports the first op that is given a type which its kernel does not take.
llvm::LogicalResult checkElementTypes(mlir::ModuleOp module);

} // namespace tpo
