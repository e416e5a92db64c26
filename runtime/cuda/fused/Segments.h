#pragma once

#include "core/Kernels.h"

#include <algorithm>

namespace tpo::runtime::cuda::fused {

/// The rows of tiles that part `index` of a group computes.
///
/// A tile that straddles parts needs the rows of all, so under gates it goes to the last of them.
/// Otherwise it goes to the first, which cannot be announced without it.
inline plan::Range rowTilesOf(std::span<const GemmPart> parts, size_t index, int64_t tileRows) {
  const auto touchedBy = [&](const GemmPart &part) {
    const int64_t first = part.rows.begin / tileRows;
    return plan::Range{first,
                       part.rows.count == 0 ? 0 : ((part.rows.end() - 1) / tileRows) + 1 - first};
  };
  const bool isGated =
      std::ranges::any_of(parts, [](const GemmPart &part) { return part.gate.address != nullptr; });
  const auto rivals = isGated ? parts.subspan(index + 1) : parts.first(index);
  const auto isTaken = [&](int64_t tile) {
    return std::ranges::any_of(rivals, [&](const GemmPart &rival) {
      return touchedBy(rival).begin <= tile && tile < touchedBy(rival).end();
    });
  };

  // Parts do not overlap, so only the two ends can be shared.
  plan::Range tiles = touchedBy(parts[index]);
  if (tiles.count > 0 && isTaken(tiles.begin))
    tiles = {tiles.begin + 1, tiles.count - 1};
  if (tiles.count > 0 && isTaken(tiles.end() - 1))
    --tiles.count;
  return tiles;
}

} // namespace tpo::runtime::cuda::fused
