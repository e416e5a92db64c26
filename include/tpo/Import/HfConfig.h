// Builds a model's decoder layers from its Hugging Face config.
#pragma once

#include "mlir/IR/BuiltinOps.h"
#include "mlir/IR/OwningOpRef.h"

#include <optional>
#include <string>

namespace tpo {

struct ImportOptions {
  /// Import only the first so many layers.
  std::optional<int64_t> layers;
  /// bf16, f16 or f32. If empty: f16 where the config says float16, and otherwise bf16.
  std::string dtype;
};

/// `model` is a config.json, a folder that holds one, or a built-in name. On failure, emits one
/// error and returns null.
mlir::OwningOpRef<mlir::ModuleOp> importModel(llvm::StringRef model, const ImportOptions &options,
                                              mlir::MLIRContext *context);

} // namespace tpo
