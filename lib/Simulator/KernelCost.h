#pragma once

#include "tpo/Simulator/StepCost.h"

namespace tpo {

double memoryMicros(const Cluster &cluster, double bytes);
/// At this share of the GPU's peak rate.
double mathMicros(const Cluster &cluster, double flops, double efficiency);

/// Of a step that is a kernel, and that is not part of a fused group.
StepCost kernelCost(const Cluster &cluster, const plan::Binding &binding, const plan::Step &step);

} // namespace tpo
