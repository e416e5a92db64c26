// The copy of a graph whose blocks flow through attention.
#pragma once

#include "Tpo/TpoOps.h"

#include "mlir/IR/BuiltinOps.h"

namespace tpo {

/// The symbol of the nested module that holds it.
constexpr llvm::StringLiteral flowModuleName = "tpo.flow";

/// Null if there is none.
inline mlir::ModuleOp findFlow(mlir::ModuleOp module) {
  return module.lookupSymbol<mlir::ModuleOp>(flowModuleName);
}

inline bool isFlow(mlir::ModuleOp module) {
  return module && module.getSymName() == flowModuleName;
}

/// Whether `op` is an attention, or the gradient of one, that needs no later token.
inline bool isCausalAttention(mlir::Operation *op) {
  if (auto attention = mlir::dyn_cast<AttentionOp>(op))
    return attention.getCausal();
  auto gradient = mlir::dyn_cast<AttentionGradOp>(op);
  return gradient && gradient.getCausal();
}

/// Whether `op` needs a function to itself, in the module where it stands.
inline bool runsOnWholeBatch(mlir::Operation *op) {
  return needsWholeBatch(op) &&
         !(isCausalAttention(op) && isFlow(op->getParentOfType<mlir::ModuleOp>()));
}

} // namespace tpo
