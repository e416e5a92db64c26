#pragma once

#include "plan/Plan.h"
#include "tpo/Simulator/Cluster.h"

namespace tpo {

/// Returns an error message, with what would fit, if a GPU of the cluster cannot hold the plan.
std::optional<std::string> checkMemory(const plan::Plan &plan, const Cluster &cluster);

} // namespace tpo
