// How the fused kernels cut their rows into tiles. The simulator reads the same rules.
#pragma once

#include "plan/Extent.h"
#include "support/Arithmetic.h"

#include <span>

namespace tpo::plan {

/// A pair of SMs computes a tile of this many rows.
constexpr int fusedTileRows = 256;

/// The rows of tiles that member `index` of a group of one GEMM computes.
///
/// A tile that straddles members needs the rows of all, so with in-kernel waits it goes to the last
/// of them. Otherwise it goes to the first, which cannot be announced without it.
Range rowTilesOf(std::span<const Range> members, size_t index, bool hasInKernelWaits,
                 int64_t tileRows = fusedTileRows);

/// The index of the tile width for such a group. For each width, `costs` has the time of all waves
/// and `tilesAcross` the tiles in a row. Of widths that nearly tie, the one wins whose waves end
/// nearest to where members do: a wave waits for its last tile's rows, and announces nothing early.
size_t chooseTileWidth(std::span<const double> costs, std::span<const int64_t> tilesAcross,
                       std::span<const int64_t> rowTilesByMember, int64_t pairs,
                       bool hasInKernelWaits);

constexpr int maxMultiGemmStages = 32;
/// The GEMMs that the stages of a persistent multi-GEMM kernel may be pieces of.
constexpr int maxMultiGemmProducts = 5;
constexpr int wideStageTile = 256;
constexpr int narrowStageTile = 128;
constexpr int slimStageTile = 64;

struct StageTiles {
  int64_t down = 1;
  int64_t across = 1;
  int width = narrowStageTile;

  [[nodiscard]] int64_t count() const { return down * across; }
};

/// Wide tiles are the more efficient. A stage that would leave half the pairs idle takes narrow
/// ones, and so ends sooner. One with no rows still has a tile, which does its in-kernel waits.
/// Slim tiles waste much of an SM, so only a stage that `isTail` takes them, by the same rule.
StageTiles tilesOfStage(int64_t rows, int64_t weightRows, int64_t pairs, bool isTail = false);

} // namespace tpo::plan
