#pragma once

#include "Scheduling/Lanes/Lanes.h"

namespace tpo {

/// `assignLanes` for a variant that `plan::isDirect`. It lists exchanges and the GEMMs around them
/// together, so that they run as few kernels, and gives every other kernel all blocks at once.
LaneAssignment formDirectKernels(const CostModel &model, const plan::Variant &variant,
                                 Effort effort);

} // namespace tpo
