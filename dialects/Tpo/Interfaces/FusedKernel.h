// What the patterns that build fused ops share with the code that reads them.
#pragma once

#include "mlir/IR/OpDefinition.h"

namespace tpo {

/// Marks an op that is one kernel, and whose body holds the ops that the kernel computes.
template <typename ConcreteOp>
class FusedKernel : public mlir::OpTrait::TraitBase<ConcreteOp, FusedKernel> {};

/// For a result of a fused op, the value that its body yields there. Any other value is itself.
mlir::Value getYielded(mlir::Value value);

/// Whether `op` is a norm over whole rows, or the gradient of one.
bool isRowNorm(mlir::Operation *op);

/// Of a rotation, a norm over single heads, or the gradient of either. 0 for any other op.
int64_t getHeadSize(mlir::Operation *op);

/// Whether every rank's columns of `value` are a whole number of heads.
bool holdsWholeHeads(mlir::Value value, int64_t headSize);

} // namespace tpo
