#pragma once

#include <nlohmann/json_fwd.hpp>
#include <string_view>

namespace tpo::plan {

/// Parses JSON that is within the size limits and repeats no key. Throws `Error`.
nlohmann::json parseStrictJson(std::string_view text);

} // namespace tpo::plan
