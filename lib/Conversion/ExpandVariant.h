#pragma once

#include "ExpandFunction.h"

namespace tpo {

/// Fills an empty variant of `function` with the steps that run `kernels`, adding to the function
/// any weight that it lacks.
void expandVariant(mlir::func::FuncOp source, llvm::ArrayRef<Kernel> kernels,
                   ExpandedFunction &function, sched::VariantOp variant);

} // namespace tpo
