// Which values of a training graph can keep a region's order of rows when they leave it.
#pragma once

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace tpo {

/// The values of both entry points that hold all rows, and that neither the caller nor any op
/// needs in token order. A saved value is among them in both functions or in neither.
llvm::DenseSet<mlir::Value> findValuesInBlockOrder(mlir::func::FuncOp forward,
                                                   mlir::func::FuncOp backward);

} // namespace tpo
