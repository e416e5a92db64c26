#pragma once

#include "Measurements.h"
#include "tpo/Simulator/Cluster.h"

#include <optional>

namespace tpo::profile {

/// The built-in profile for a GPU of this name, as the driver spells it.
std::optional<std::string> baseFor(std::string_view gpuName);

/// A YAML profile that states the fitted figures, and leaves the rest to the built-in `base`.
std::string profileText(const Cluster &base, const Cluster &fitted, const Measurements &measured);

} // namespace tpo::profile
