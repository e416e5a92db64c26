// What the passes ask of a module's entry points.
#pragma once

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/IR/BuiltinOps.h"

namespace tpo {

/// The module's one public function, `@backward` apart. Reports an error if there is no such thing.
mlir::FailureOr<mlir::func::FuncOp> findEntry(mlir::ModuleOp module);

/// Null unless `--tpo-differentiate` has run.
mlir::func::FuncOp findBackward(mlir::ModuleOp module);

/// Whether `--tpo-form-regions` has run.
bool hasRegions(mlir::ModuleOp module);

/// Checks that `entry` is one block of tpo ops, with the arguments and results that a plan can
/// have, and prunes it.
mlir::LogicalResult checkAndPruneGraph(mlir::func::FuncOp entry);

/// Reports an operand that has no layout.
mlir::LogicalResult checkIsSharded(mlir::func::FuncOp entry);

/// Removes the ops that no result and no parameter's gradient depends on.
void pruneGraph(mlir::func::FuncOp function);

/// Makes the function's type that of its block arguments and returned values.
void updateFunctionType(mlir::func::FuncOp function);

} // namespace tpo
