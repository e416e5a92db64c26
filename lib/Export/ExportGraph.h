#pragma once

#include "plan/Graph.h"

#include "mlir/IR/BuiltinOps.h"

namespace tpo {

/// Translates the entry function of `module @reference`. Layouts are ignored, so collectives pass
/// their operand through.
mlir::FailureOr<plan::Graph> exportGraph(mlir::ModuleOp reference);

} // namespace tpo
