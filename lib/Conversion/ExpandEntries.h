// Turns the entry functions into a plan's tensors, weights and calls.
#pragma once

#include "ExpandFunction.h"

namespace tpo {

struct Entries {
  mlir::func::FuncOp forward;
  /// Null for inference.
  mlir::func::FuncOp backward;
};

/// Reports a module with any other set of public functions.
mlir::FailureOr<Entries> findEntries(mlir::ModuleOp module);

/// `builder` must point into the plan that holds `functions`.
mlir::LogicalResult expandEntries(mlir::OpBuilder &builder, Entries entries,
                                  const llvm::StringMap<ExpandedFunction> &functions);

} // namespace tpo
