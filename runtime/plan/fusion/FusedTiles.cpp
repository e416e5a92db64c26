#include "plan/fusion/FusedTiles.h"

#include <limits>
#include <numeric>

namespace tpo::plan {
namespace {

constexpr double nearTie = 1.025;

/// How far the waves are out of step with the members, as a share of the kernel's time.
double skewOfWaves(std::span<const int64_t> rowTilesByMember, int64_t across, int64_t pairs,
                   bool hasInKernelWaits) {
  const int64_t tiles =
      across * std::accumulate(rowTilesByMember.begin(), rowTilesByMember.end(), int64_t{0});
  if (tiles == 0)
    return 0;
  // The kernel takes no more pairs than its waves need.
  const int64_t waves = ceilDiv(tiles, pairs);
  const int64_t perWave = ceilDiv(tiles, waves);
  int64_t before = 0;
  int64_t worst = 0;
  for (const int64_t rowTiles : rowTilesByMember.first(rowTilesByMember.size() - 1)) {
    before += rowTiles * across;
    worst = std::max(worst, (hasInKernelWaits ? before : (waves * perWave) - before) % perWave);
  }
  return static_cast<double>(worst) / static_cast<double>(tiles);
}

} // namespace

Range rowTilesOf(std::span<const Range> members, size_t index, bool hasInKernelWaits,
                 int64_t tileRows) {
  const auto touchedBy = [&](Range rows) {
    const int64_t first = rows.begin / tileRows;
    return Range{first, rows.count == 0 ? 0 : ceilDiv(rows.end(), tileRows) - first};
  };
  const auto preferred = hasInKernelWaits ? members.subspan(index + 1) : members.first(index);
  const auto isTaken = [&](int64_t tile) {
    return std::ranges::any_of(preferred, [&](Range other) {
      return touchedBy(other).begin <= tile && tile < touchedBy(other).end();
    });
  };

  // Members do not overlap, so only the two ends can be shared.
  Range tiles = touchedBy(members[index]);
  if (tiles.count > 0 && isTaken(tiles.begin))
    tiles = {tiles.begin + 1, tiles.count - 1};
  if (tiles.count > 0 && isTaken(tiles.end() - 1))
    --tiles.count;
  return tiles;
}

size_t chooseTileWidth(std::span<const double> costs, std::span<const int64_t> tilesAcross,
                       std::span<const int64_t> rowTilesByMember, int64_t pairs,
                       bool hasInKernelWaits) {
  const double limit = nearTie * std::ranges::min(costs);
  std::pair best(std::numeric_limits<double>::infinity(), size_t{0});
  for (size_t index = 0; index < costs.size(); ++index)
    if (costs[index] <= limit)
      best = std::min(best, {costs[index] * (1 + skewOfWaves(rowTilesByMember, tilesAcross[index],
                                                             pairs, hasInKernelWaits)),
                             index});
  return best.second;
}

StageTiles tilesOfStage(int64_t rows, int64_t weightRows, int64_t pairs, bool isTail) {
  if (rows == 0)
    return {};
  const int64_t down = ceilDiv(rows, fusedTileRows);
  int width = wideStageTile;
  while (width > (isTail ? slimStageTile : narrowStageTile) &&
         2 * down * ceilDiv(weightRows, width) <= pairs)
    width /= 2;
  return {down, ceilDiv(weightRows, width), width};
}

} // namespace tpo::plan
