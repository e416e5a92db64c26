// Cuts a graph at its attentions.
#pragma once

#include "mlir/IR/Block.h"

namespace tpo {

/// Ops in program order. `attentions` run after `region`, and none depends on another.
struct Stage {
  llvm::SmallVector<mlir::Operation *> region;
  llvm::SmallVector<mlir::Operation *> attentions;
};

/// Puts each op but the parameters in the earliest stage that has its operands. A partial sum is
/// instead computed in each stage that uses it, for which its ops are cloned. Only the last stage
/// has no attention.
llvm::SmallVector<Stage> cutIntoStages(mlir::Block &graph);

} // namespace tpo
