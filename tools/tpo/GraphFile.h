#pragma once

#include "mlir/IR/BuiltinOps.h"

namespace tpo {

/// Parses and verifies a graph written by hand. Throws `Error` for a file that cannot be read or
/// is past the limits; reports what is wrong inside it as diagnostics, and returns null.
mlir::OwningOpRef<mlir::ModuleOp> readGraphFile(const std::string &path,
                                                mlir::MLIRContext &context);

} // namespace tpo
