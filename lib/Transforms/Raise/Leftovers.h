// The errors of --tpo-raise.
#pragma once

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace tpo::raising {

/// Reports every primitive in `function` that is itself a reason why some are left.
mlir::LogicalResult reportLeftovers(mlir::func::FuncOp function);

} // namespace tpo::raising
