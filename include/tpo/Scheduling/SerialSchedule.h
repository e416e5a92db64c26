// Gives a plan the serial schedule that the runtime's trial compares it with.
#pragma once

#include "plan/Plan.h"

#include "mlir/IR/BuiltinOps.h"
#include "mlir/Pass/PassManager.h"

namespace tpo {

/// Has a run of `passes` leave in `regions` a copy of the module that --tpo-schedule is first
/// given.
void keepRegions(mlir::PassManager &passes, mlir::OwningOpRef<mlir::ModuleOp> &regions);

/// `plan` is what became of `regions`, which this uses up. It grows the arenas where it has to.
mlir::LogicalResult addSerialSchedule(mlir::ModuleOp regions, plan::Plan &plan);

} // namespace tpo
