// What the passes do, for callers that have a cluster in memory and need no pass manager.
#pragma once

#include "Sched/SchedOps.h"
#include "tpo/Conversion/Pipeline.h"
#include "tpo/Simulator/Cluster.h"

#include "mlir/IR/BuiltinOps.h"

namespace tpo {

/// Adds the passes from an unsharded graph to regions.
void addGraphPasses(mlir::OpPassManager &passes, const CompileOptions &options);

/// --tpo-expand-schedule
mlir::FailureOr<sched::PlanOp> expandSchedules(mlir::ModuleOp module);

/// --sched-assign-lanes
mlir::LogicalResult assignLanes(sched::PlanOp op, const Cluster &cluster);

} // namespace tpo
