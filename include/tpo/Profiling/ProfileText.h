#pragma once

#include "tpo/Profiling/Measurements.h"
#include "tpo/Simulator/Cluster.h"

namespace tpo::profile {

/// A YAML profile that states the fitted figures, and leaves the rest to the built-in `base`.
std::string profileText(const Cluster &base, const Cluster &fitted, const Measurements &measured);

} // namespace tpo::profile
