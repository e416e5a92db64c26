#pragma once

#include "mlir/IR/DialectRegistry.h"

namespace tpo {

/// The whole of tpo-opt, for `main` to return. It adds tpo's dialects to `registry`, and registers
/// tpo's passes. A tool with more dialects, passes or strategies registers those first.
int runOptTool(int argc, char **argv, mlir::DialectRegistry &registry);

} // namespace tpo
