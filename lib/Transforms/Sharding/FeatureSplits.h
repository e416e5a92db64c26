// The first half of sharding: which activations have their features split, and in what unit.
//
// No op converts to or from a feature split, so this choice cannot be repaired locally and is made
// for the whole graph. The other placements are a collective away from each other.
#pragma once

#include "Tpo/Interfaces/ShardingRule.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace tpo {

struct FeatureSplits {
  struct Choices {
    /// The op's signatures that agree with the splits and with the graph's own layouts. Not empty.
    llvm::SmallVector<Signature, 4> signatures;
    /// Of the op's feature splits, if it has any.
    int64_t unit = 1;
  };

  /// Holds exactly the activations that are split.
  llvm::DenseMap<mlir::Value, int64_t> units;
  llvm::DenseMap<mlir::Operation *, Choices> choices;
};

/// Reports an error if the ops and the layouts already in `entry` contradict each other.
mlir::FailureOr<FeatureSplits> chooseFeatureSplits(mlir::func::FuncOp entry, int64_t tp);

} // namespace tpo
