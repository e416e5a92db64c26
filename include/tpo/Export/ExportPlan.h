#pragma once

#include "plan/Plan.h"
#include "plan/validate/Fault.h"

#include "mlir/IR/BuiltinOps.h"

namespace tpo {

/// Translates the module's `sched.plan`, and its `module @reference` if it has one. It does not
/// check the schedule; --sched-check does.
mlir::FailureOr<plan::Plan> exportPlan(mlir::ModuleOp module);

/// The part of that which gives `plan` the flow in `module`, and grows its arenas to suit.
mlir::LogicalResult exportFlow(mlir::ModuleOp module, plan::Plan &plan);

/// The first reason for which the runtime would not load the plan.
std::optional<plan::Fault> findFault(const plan::Plan &plan);

/// Reports a fault of the module's plan at the narrowest op that it names, with a note at the other
/// step if it has one.
mlir::LogicalResult reportFault(const plan::Fault &fault, mlir::ModuleOp module);

/// Also refuses a plan that the runtime would not load, at the location of the step at fault.
mlir::FailureOr<plan::Plan> exportCheckedPlan(mlir::ModuleOp module);

/// Registers --export-plan, which writes the checked plan.
void registerExportPlanTranslation();

} // namespace tpo
