// The units in which sharding decides about features, and what each decision is worth.
#pragma once

#include "Tpo/Interfaces/ShardingRule.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "llvm/ADT/SetVector.h"

namespace tpo {

/// The op's tensor operands and its result, each with its placement under `signature`.
llvm::SmallVector<std::pair<mlir::Value, Placement>, 4> placedTensors(mlir::Operation *op,
                                                                      const Signature &signature);

/// Those of them that are activations with split features.
llvm::SmallVector<mlir::Value, 4> splitActivations(mlir::Operation *op, const Signature &signature);

/// Activations that some op can split only together.
struct SplitGroup {
  llvm::SmallVector<mlir::Value> members;
  /// Their producers and consumers.
  llvm::SetVector<mlir::Operation *> ops;
  /// What splitting them is worth, in elements: the weights that ranks no longer hold whole, less
  /// the rows that must be gathered for those weights or reduced after them.
  double gain = 0;
};

/// Ordered by last member.
llvm::SmallVector<SplitGroup> formSplitGroups(mlir::func::FuncOp entry);

} // namespace tpo
