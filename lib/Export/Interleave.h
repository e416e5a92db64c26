#pragma once

#include "plan/Plan.h"

#include "mlir/IR/Location.h"

namespace tpo {

/// Gives every weight and activation that stacks an attention's Q, K and V a group for each KV
/// head. No size changes, so the schedules and the workspace hold as they are.
mlir::LogicalResult interleaveQkv(plan::Plan &plan, mlir::Location location);

} // namespace tpo
