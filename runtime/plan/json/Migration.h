#pragma once

#include <nlohmann/json_fwd.hpp>

namespace tpo::plan {

/// Turns a plan of format version 1, 2 or 3 into one of version 4. What is malformed stays so, for
/// the reader to refuse.
void migrateToVersion4(nlohmann::json &plan);

} // namespace tpo::plan
