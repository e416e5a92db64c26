#pragma once

#include <nlohmann/json_fwd.hpp>

namespace tpo::plan {

/// Turns a plan of format version 1, 2 or 3 into one of version 4. What is malformed stays so, for
/// the reader to refuse.
void migrateToVersion4(nlohmann::json &plan);

/// Turns an `activate` step, or its gradient, into a map. One with no known function stays. It is
/// defined in kernels/map, which knows the functions' bodies.
void migrateActivation(nlohmann::json &step);

} // namespace tpo::plan
