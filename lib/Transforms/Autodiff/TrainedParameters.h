// Decides which parameters get a gradient, and which may share a matrix with which.
#pragma once

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace tpo {

/// Freezes the parameters in whose names `pattern` is found. An empty pattern freezes none.
mlir::LogicalResult freezeParameters(mlir::func::FuncOp graph, llvm::StringRef pattern);

/// Sets `gradient` on each parameter that is not frozen.
mlir::LogicalResult markGradients(mlir::func::FuncOp graph, int64_t tp);

/// Numbers the linears so that the weights of a stack, and its biases, are alike in layout and in
/// being frozen, and belong to no other stack.
void numberStacks(mlir::func::FuncOp graph);

} // namespace tpo
