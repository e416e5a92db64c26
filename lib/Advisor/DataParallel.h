// What data parallelism and the optimizer add to a stage's step.
#pragma once

#include "Stages.h"

namespace tpo::advisor {

/// Adds FSDP's collectives to `microBatch`, one micro-batch's passes through the whole model.
void addResharding(const Job &job, const Recipe &recipe, const Stage &stage, PassCosts &microBatch);

struct UpdateCost {
  TimeBreakdown time;
  StepTraffic traffic;
};

/// What a stage does once a step: it reduces its gradients, updates its weights and gathers them.
/// `microBatch` is one micro-batch's passes through the stage.
UpdateCost priceUpdate(const Job &job, const Recipe &recipe, const Stage &stage,
                       const PassCosts &microBatch);

} // namespace tpo::advisor
