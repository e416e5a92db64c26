// Linears that run as one product, such as Q, K and V.
#pragma once

#include "Tpo/TpoOps.h"

namespace tpo {

/// Its weights are one matrix in the plan, and so are its biases. The backward pass has to take
/// them in the same order.
struct Stack {
  /// In program order.
  llvm::SmallVector<LinearOp, 3> linears;
  llvm::SmallVector<mlir::Value, 3> weights;
  /// Empty, or one for each linear.
  llvm::SmallVector<mlir::Value, 3> biases;
  /// Likewise.
  llvm::SmallVector<mlir::Value, 3> addends;
  /// With the biases added.
  llvm::SmallVector<mlir::Value, 3> outputs;
};

/// The op that alone reads the result of `linear`, if it adds a bias.
BiasOp getOwnBias(LinearOp linear);

Stack getStack(LinearOp member);

/// The stack among whose outputs `value` is, if any.
std::optional<Stack> findStack(mlir::Value value);

} // namespace tpo
