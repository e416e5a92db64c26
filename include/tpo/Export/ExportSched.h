// The pieces of `exportPlan`, for passes that work on a plan that is not finished yet.
#pragma once

#include "Sched/SchedOps.h"

namespace tpo {

/// Only the plan's scalar fields.
plan::Plan exportHeader(sched::PlanOp op);

/// One step for each step op, in order. Keeps every token as an `after` edge, even within a lane,
/// and takes a missing offset as 0.
plan::Function exportFunction(sched::FunctionOp op);

/// Everything but the reference graph.
plan::Plan exportSchedule(sched::PlanOp op);

/// Reports a module that does not hold exactly one plan.
mlir::FailureOr<sched::PlanOp> getPlan(mlir::ModuleOp module);

} // namespace tpo
