#pragma once

#include "tpo/Simulator/StepCost.h"

namespace tpo {

/// Of a step that runs a rank's experts, or their gradients; nothing for any other. It takes every
/// expert to be chosen equally often, and the grouped GEMMs to be as fast as the library's.
std::optional<StepCost> expertCost(const Cluster &cluster, const plan::Binding &binding,
                                   const plan::Step &step);

} // namespace tpo
