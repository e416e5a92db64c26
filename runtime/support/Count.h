#pragma once

#include <charconv>
#include <cstdint>
#include <limits>
#include <optional>
#include <string_view>

namespace tpo {

/// Reads a flag's count: "4096", "16k", which is 16,384, or "1m", which is 1,024k.
inline std::optional<int64_t> readCount(std::string_view text) {
  int64_t unit = 1;
  if (text.ends_with('k') || text.ends_with('K'))
    unit = 1 << 10;
  else if (text.ends_with('m') || text.ends_with('M'))
    unit = 1 << 20;
  if (unit > 1)
    text.remove_suffix(1);
  int64_t count = 0;
  const auto [end, status] = std::from_chars(text.begin(), text.end(), count);
  if (status != std::errc() || end != text.end() || count < 0 ||
      count > std::numeric_limits<int64_t>::max() / unit)
    return std::nullopt;
  return count * unit;
}

} // namespace tpo
