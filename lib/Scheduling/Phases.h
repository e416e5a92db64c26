// What the passes do, for callers that have a cluster in memory and need no pass manager.
#pragma once

#include "Sched/SchedOps.h"
#include "Scheduling/Search/Candidates.h"
#include "tpo/Scheduling/Passes.h"
#include "tpo/Scheduling/Pipeline.h"
#include "tpo/Simulator/Cluster.h"

#include "mlir/IR/BuiltinOps.h"

namespace tpo {

/// Adds the passes from an unsharded graph to regions of fused kernels.
void addGraphPasses(mlir::OpPassManager &passes, const CompileOptions &options);

/// --tpo-choose-schedule that leaves out what is `dropped`, and appends its choices to `choices`.
std::unique_ptr<mlir::Pass> createChooseSchedulePass(ChooseSchedulePassOptions options,
                                                     std::vector<Choice> *choices,
                                                     DroppedCandidates dropped);

/// --tpo-expand-schedule, for a module that is ready to schedule and whose kernels are fused.
mlir::FailureOr<sched::PlanOp> expandSchedules(mlir::ModuleOp module);

/// --sched-assign-lanes
mlir::LogicalResult assignLanes(sched::PlanOp op, const Cluster &cluster);

} // namespace tpo
