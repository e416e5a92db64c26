#pragma once

#include <algorithm>
#include <cstdint>
#include <span>

namespace tpo::runtime::cpu {

/// What `Kernels::setSequences` was given.
struct Sequences {
  std::span<const int32_t> starts;
  std::span<const int32_t> firstPositions;

  [[nodiscard]] int64_t positionOf(int64_t token) const {
    const auto index = std::ranges::upper_bound(starts, token) - starts.begin() - 1;
    return token - starts[index] + (firstPositions.empty() ? 0 : firstPositions[index]);
  }
};

} // namespace tpo::runtime::cpu
