#pragma once

#include "mlir/IR/BuiltinOps.h"
#include "mlir/IR/OwningOpRef.h"
#include "llvm/Support/MemoryBuffer.h"

#include <string>

namespace tpo {

/// Reads an .mlir file, or standard input for "-", less any byte order mark. Throws `Error` if it
/// cannot be read, or is empty, too large or too deeply nested to hand to MLIR's parser.
std::unique_ptr<llvm::MemoryBuffer> readGraphFile(const std::string &path);

/// Parses what `readGraphFile` reads. A module with no `tpo.model` is named after its file. Emits
/// an error and returns null if it does not parse.
mlir::OwningOpRef<mlir::ModuleOp> importGraph(const std::string &path, mlir::MLIRContext *context);

} // namespace tpo
