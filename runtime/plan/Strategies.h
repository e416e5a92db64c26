// The names of strategies. A compiler built on tpo may add its own, so the set is open.
#pragma once

#include <algorithm>
#include <string_view>

namespace tpo::plan {

namespace strategies {
constexpr const char *serial = "serial";
constexpr const char *chunked = "chunked";
constexpr const char *pipelined = "pipelined";
constexpr const char *fused = "fused";
constexpr const char *direct = "direct";
} // namespace strategies

/// Completes a message about a name that `isStrategyName` refuses.
constexpr const char *strategyNameRule =
    "use up to 32 lower-case letters, digits and underscores, a letter first, and not 'auto'";

constexpr bool isStrategyName(std::string_view name) {
  const auto isLetter = [](char each) { return each >= 'a' && each <= 'z'; };
  return !name.empty() && name.size() <= 32 && name != "auto" && isLetter(name.front()) &&
         std::ranges::all_of(name, [&](char each) {
           return isLetter(each) || (each >= '0' && each <= '9') || each == '_';
         });
}

} // namespace tpo::plan
