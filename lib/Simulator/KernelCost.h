#pragma once

#include "tpo/Simulator/StepCost.h"

namespace tpo {

/// Of a step that is a kernel, and that is not part of a fused group.
StepCost kernelCost(const Cluster &cluster, const plan::Binding &binding, const plan::Step &step);

} // namespace tpo
