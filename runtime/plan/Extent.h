#pragma once

#include <algorithm>
#include <cstdint>

namespace tpo::plan {

struct Range {
  int64_t begin = 0;
  int64_t count = 0;

  [[nodiscard]] int64_t end() const { return begin + count; }
  [[nodiscard]] bool contains(int64_t index) const { return index >= begin && index < end(); }
  bool operator==(const Range &) const = default;
};

/// Share `index` of `total` things dealt to `shares` owners. The first owners take the remainder.
inline Range evenShare(int64_t total, int64_t shares, int64_t index) {
  const int64_t each = total / shares;
  const int64_t extra = total % shares;
  return {(index * each) + std::min(index, extra), each + (index < extra ? 1 : 0)};
}

/// A feature dimension of the whole model, and how the ranks divide it.
struct Extent {
  int64_t size = 0;
  /// Ranks take whole units of this many elements, such as heads. With 0, each rank holds it all.
  int64_t unit = 0;

  [[nodiscard]] bool isSplit() const { return unit != 0; }

  /// The elements that `rank` holds. With fewer units than ranks, as with KV heads, neighbouring
  /// ranks hold copies of one unit; the unit count must then divide `tp`.
  [[nodiscard]] Range on(int rank, int tp) const {
    if (!isSplit())
      return {0, size};
    const int64_t units = size / unit;
    if (units < tp)
      return {rank * units / tp * unit, unit};
    const Range share = evenShare(units, tp, rank);
    return {share.begin * unit, share.count * unit};
  }

  /// How many neighbouring ranks hold each element.
  [[nodiscard]] int holders(int tp) const {
    return isSplit() ? static_cast<int>(std::max<int64_t>(tp / (size / unit), 1)) : tp;
  }

  bool operator==(const Extent &) const = default;
};

} // namespace tpo::plan
