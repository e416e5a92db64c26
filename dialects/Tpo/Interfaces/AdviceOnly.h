#pragma once

#include "mlir/IR/OpDefinition.h"

namespace tpo {

/// Marks an op that can be sharded and priced, but has no step in a plan.
template <typename ConcreteOp>
class AdviceOnly : public mlir::OpTrait::TraitBase<ConcreteOp, AdviceOnly> {};

/// Reports an error that names the first such op under `root`.
mlir::LogicalResult refuseAdviceOnlyOps(mlir::Operation *root);

} // namespace tpo
