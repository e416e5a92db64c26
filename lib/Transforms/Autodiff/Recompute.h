// Trades memory for work, by cloning ops of the forward pass into the backward pass.
#pragma once

#include "tpo/Transforms/Passes.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace tpo {

/// `backward` still reads the values of `forward` directly. Each that is to be computed again is
/// cloned just before its first use, so that it lives as briefly as it can.
void recomputeValues(mlir::func::FuncOp forward, mlir::func::FuncOp backward, Recompute recompute,
                     bool regathers);

} // namespace tpo
