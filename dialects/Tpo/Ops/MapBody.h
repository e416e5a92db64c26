// Between the body of a tpo.map and the program that the runtime takes.
#pragma once

#include "kernels/map/Program.h"

#include "mlir/IR/Builders.h"

namespace tpo {

/// Whether a body can hold an op of this name and predicate. Constants and calls do not count.
bool isMapArithmetic(mlir::Operation &op);
/// Reports the first op that no program can hold.
llvm::LogicalResult verifyMapBody(mlir::Block &body);
/// Input N is the block's argument N.
scalar::Program readMapBody(mlir::Block &body);
/// Fills a block that has its arguments and no ops.
void writeMapBody(const scalar::Program &program, mlir::Block &body, mlir::Location loc);

} // namespace tpo
