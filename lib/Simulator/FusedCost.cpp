#include "tpo/Simulator/FusedCost.h"

#include "plan/fusion/FusedTiles.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/SmallVector.h"
#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/MathExtras.h"

#include <limits>
#include <numeric>

namespace tpo {
namespace {

/// How many rows of tiles belong to each member.
llvm::SmallVector<int64_t, plan::Gemm::maxGroupSize>
tileRowsOf(const plan::Binding &binding, const plan::FusedGroup &group, int input) {
  llvm::SmallVector<plan::Range, plan::Gemm::maxGroupSize> ranges;
  int64_t firstRow = std::numeric_limits<int64_t>::max();
  for (const int member : group.steps) {
    const plan::Rows rows = binding.variant.steps[member].rows;
    ranges.push_back({binding.firstRow(input, rows), binding.rowCount(rows)});
    firstRow = std::min(firstRow, ranges.back().begin);
  }

  for (plan::Range &range : ranges)
    range.begin -= firstRow;
  llvm::SmallVector<int64_t, plan::Gemm::maxGroupSize> counts;
  for (size_t member = 0; member < ranges.size(); ++member)
    counts.push_back(plan::rowTilesOf(ranges, member, group.hasInKernelWaits).count);
  return counts;
}

struct Tiling {
  int64_t tilesAcross = 0;
  int64_t waves = 0;
  double micros = 0;
};

Tiling chooseTiling(const Cluster &cluster, double teraflops, int64_t pairs,
                    llvm::ArrayRef<int64_t> tileRows, int64_t columns, int64_t depth,
                    bool hasInKernelWaits) {
  const double pairFlopsPerMicro = 2 * teraflops * 1e6 / cluster.multiprocessors;
  const int64_t allTileRows = std::accumulate(tileRows.begin(), tileRows.end(), int64_t{0});
  llvm::SmallVector<double, 8> micros;
  llvm::SmallVector<int64_t, 8> across;
  for (const GemmTile &tile : cluster.fused.tiles) {
    across.push_back(ceilDiv(columns, tile.columns));
    const double tileFlops = 2.0 * tile.rows * tile.columns * depth;
    micros.push_back(
        ceilDiv(allTileRows * across.back(), pairs) *
        (cluster.fused.waveMicros + (tileFlops / (pairFlopsPerMicro * tile.efficiency))));
  }
  const size_t chosen = plan::chooseTileWidth(micros, across, tileRows, pairs, hasInKernelWaits);
  return {across[chosen], ceilDiv(allTileRows * across[chosen], pairs),
          micros[chosen] *
              slowdownOf(cluster, 2.0 * allTileRows * plan::fusedTileRows * columns * depth)};
}

} // namespace

std::optional<std::string> whyNotFusable(const Cluster &cluster, const plan::Binding &binding,
                                         const plan::Gemm &gemm) {
  if (!cluster.fused.isAvailable)
    return "the fused kernel needs a Hopper GPU";
  if (binding.plan.tp > cluster.topology.gpusPerNode)
    return "the fused kernel needs peer memory, which does not span nodes";
  if (!cluster.peerCopy.isAvailable)
    return "the fused kernel needs peer memory, and rows move by NCCL here";
  if (const std::optional<int64_t> width = plan::findOddWidth(binding, gemm))
    return llvm::formatv("the fused kernel needs widths that {0} divides, not {1}",
                         plan::fusedColumnGrain, *width);
  return std::nullopt;
}

double fusedGemmMicros(const Cluster &cluster, int64_t rows, int64_t columns, int64_t depth) {
  const Tiling tiling = chooseTiling(cluster, cluster.fused.teraflops,
                                     std::max<int64_t>(1, cluster.multiprocessors / 2),
                                     {ceilDiv(rows, plan::fusedTileRows)}, columns, depth, false);
  return cluster.fused.launchMicros +
         std::max(tiling.micros,
                  gemmMemoryMicros(cluster, plan::DType::BF16, rows, columns, depth));
}

void priceGroup(const Cluster &cluster, const plan::Binding &binding, const plan::FusedGroup &group,
                std::span<StepCost> costs) {
  const plan::Operation &first = binding.variant.steps[group.steps.front()].operation;
  const plan::Gemm gemm = gemmOf(first);
  const auto tileRows = tileRowsOf(binding, group, gemm.input.buffer);
  const int64_t allTileRows = std::accumulate(tileRows.begin(), tileRows.end(), int64_t{0});
  const int64_t columns = binding.columnsOf(gemm.output).count;
  const int64_t depth = binding.columnsOf(gemm.input).count;
  if (allTileRows == 0 || columns == 0)
    return;

  int64_t rows = 0;
  for (const int member : group.steps)
    rows += binding.rowCount(binding.variant.steps[member].rows);
  const int64_t pairs =
      std::max<int64_t>(1, (cluster.multiprocessors - std::get<plan::Launch>(first).spareSms) / 2);
  // Beside transfers and row kernels, its main loop no longer beats the library's.
  const double teraflops = std::min(cluster.fused.teraflops, cluster.gemm.teraflops);
  const Tiling tiling =
      chooseTiling(cluster, teraflops, pairs, tileRows, columns, depth, group.hasInKernelWaits);
  const double waveMicros =
      std::max(tiling.micros, gemmMemoryMicros(cluster, binding.plan.dtype, rows, columns, depth)) /
      tiling.waves;

  // A member is announced once the wave with its last tile ends. After an in-kernel wait, the
  // kernel still has all the waves that the tiles from there on fill, so those are counted from the
  // end.
  int64_t tiles = 0;
  int64_t waves = 0;
  for (size_t turn = 0; turn < tileRows.size(); ++turn) {
    const size_t member = group.hasInKernelWaits ? tileRows.size() - 1 - turn : turn;
    tiles += tileRows[member] * tiling.tilesAcross;
    const int64_t wavesBefore = std::exchange(waves, llvm::divideCeilSigned(tiles, pairs));
    const bool isFirst = member == 0;
    const double micros =
        ((waves - wavesBefore) * waveMicros) + (isFirst ? cluster.fused.launchMicros : 0);
    costs[group.steps[member]] = {.deviceMicros = micros,
                                  .hostMicros = isFirst ? cluster.fused.hostMicros : 0,
                                  .smMicros = micros,
                                  .isFused = true,
                                  .followsMember = !isFirst,
                                  .precedesMember = member + 1 < tileRows.size()};
  }
}

} // namespace tpo
