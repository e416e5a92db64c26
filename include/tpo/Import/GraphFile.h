#pragma once

#include "llvm/Support/MemoryBuffer.h"

#include <string>

namespace tpo {

/// Reads an .mlir file, or standard input for "-", less any byte order mark. Throws `Error` if it
/// cannot be read, or is too large or too deeply nested to hand to MLIR's parser.
std::unique_ptr<llvm::MemoryBuffer> readGraphFile(const std::string &path);

} // namespace tpo
