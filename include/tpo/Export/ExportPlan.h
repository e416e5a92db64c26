#pragma once

#include "plan/Plan.h"

#include "mlir/IR/BuiltinOps.h"

namespace tpo {

/// Translates the module's `sched.plan`, and its `module @reference` if it has one. It does not
/// check the schedule; --sched-check does.
mlir::FailureOr<plan::Plan> exportPlan(mlir::ModuleOp module);

/// Also refuses a plan that the runtime would not load, at the location of the step at fault.
mlir::FailureOr<plan::Plan> exportCheckedPlan(mlir::ModuleOp module);

/// Registers --export-plan, which writes the checked plan.
void registerExportPlanTranslation();

} // namespace tpo
