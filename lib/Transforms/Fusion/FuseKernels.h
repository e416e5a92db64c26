#pragma once

#include "mlir/IR/BuiltinOps.h"

namespace tpo {

/// --tpo-fuse-kernels, for the passes that need its result. What is fused already stays as it is.
void fuseKernels(mlir::ModuleOp module);

} // namespace tpo
