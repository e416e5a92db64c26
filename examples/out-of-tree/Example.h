// What this project adds to tpo-opt.
#pragma once

#include "llvm/Support/Error.h"

namespace mlir {
class DialectRegistry;
} // namespace mlir

namespace example {

void registerExampleDialect(mlir::DialectRegistry &registry);
void registerLowerSwiGluPass();
llvm::Error registerEdgesStrategy();

} // namespace example
