// What the passes ask of a module's entry function.
#pragma once

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/IR/BuiltinOps.h"

namespace tpo {

/// The module's one public function. Reports an error if there is no such thing.
mlir::FailureOr<mlir::func::FuncOp> findEntry(mlir::ModuleOp module);

/// Whether `--tpo-form-regions` has run.
bool hasRegions(mlir::ModuleOp module);

/// Checks that `entry` is one block of tpo ops from activations to activations, and removes the ops
/// that no result depends on.
mlir::LogicalResult checkAndPruneGraph(mlir::func::FuncOp entry);

/// Makes the function's type that of its block arguments and returned values.
void updateFunctionType(mlir::func::FuncOp function);

} // namespace tpo
