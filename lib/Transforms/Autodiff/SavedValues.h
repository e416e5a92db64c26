// Turns the backward pass's reads of forward values into its arguments.
#pragma once

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace tpo {

/// Leaves `backward` reading nothing of `forward`. It gets parameters of its own, takes the inputs
/// and results that it reads under their names, and takes every other value from a new result of
/// `forward`. All data that `forward` takes and returns must have a `tpo.name`.
void saveValues(mlir::func::FuncOp forward, mlir::func::FuncOp backward);

} // namespace tpo
