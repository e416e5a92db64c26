// Cuts a graph at the ops that need the whole batch, such as attention.
#pragma once

#include "mlir/IR/Block.h"

namespace tpo {

/// Ops in program order. `wholeBatchOps` run after `region`, and none depends on another.
struct Stage {
  llvm::SmallVector<mlir::Operation *> region;
  llvm::SmallVector<mlir::Operation *> wholeBatchOps;
};

/// The stage of each op.
using Depths = llvm::DenseMap<mlir::Operation *, unsigned>;

/// For each op, the most whole-batch ops on any path to it.
Depths computeDepths(mlir::Block &graph);

enum class StageOrder : uint8_t {
  /// Each op goes to the earliest stage that has its operands.
  Earliest,
  /// Each whole-batch op ends a stage. What is recomputed has its operands from the start, and
  /// would save no memory if it ran then.
  AsWritten,
};

/// Puts each op but the parameters in a stage. A partial sum and the parts of a tuple cannot cross
/// a call, so their ops are cloned into each stage that uses them. Only the last stage has no
/// whole-batch op.
llvm::SmallVector<Stage> cutIntoStages(mlir::Block &graph, StageOrder order);
/// The same at cuts of the caller's choice, among them one after each whole-batch op.
llvm::SmallVector<Stage> cutIntoStages(mlir::Block &graph, Depths depths);

} // namespace tpo
