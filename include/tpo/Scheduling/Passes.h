#pragma once

#include "tpo/Scheduling/Choices.h"

#include "mlir/Pass/Pass.h"

namespace tpo {

#define GEN_PASS_DECL
#include "lib/Scheduling/Passes.h.inc"

/// --tpo-schedule that also appends its choices to `choices`, unless that is null.
std::unique_ptr<mlir::Pass> createSchedulePass(SchedulePassOptions options,
                                               std::vector<Choice> *choices);

/// Registers the passes of Passes.td, and --tpo-pipeline.
void registerSchedulingPasses();

} // namespace tpo
