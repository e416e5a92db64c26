#pragma once

#include "plan/Plan.h"
#include "tpo/Simulator/Cluster.h"

namespace tpo {

/// If a GPU of the cluster cannot hold the plan: a message that says so, and what would fit.
std::optional<std::string> findMisfit(const plan::Plan &plan, const Cluster &cluster);

} // namespace tpo
