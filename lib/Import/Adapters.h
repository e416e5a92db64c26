#pragma once

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace tpo {

/// Freezes the model, and gives a LoRA adapter to each linear whose weight's name starts with
/// `prefix`. The adapters have the names of PEFT's, and an alpha of twice their rank.
void addAdapters(mlir::func::FuncOp model, llvm::StringRef prefix, int64_t rank);

} // namespace tpo
