#include "tpo/Simulator/FusedCost.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/SmallVector.h"
#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/MathExtras.h"

#include <limits>
#include <numeric>

namespace tpo {
namespace {

/// The kernel loads and stores 16 bytes at a time.
constexpr int64_t columnGrain = 8;

/// How many rows of tiles belong to each member. One that straddles members must wait for the last
/// of their gates, or be complete for the first of their announcements.
llvm::SmallVector<int64_t, plan::Gemm::maxGroupSize>
tileRowsOf(const plan::Binding &binding, const plan::FusedGroup &group, int input) {
  llvm::SmallVector<plan::Range, plan::Gemm::maxGroupSize> ranges;
  int64_t firstRow = std::numeric_limits<int64_t>::max();
  for (const int member : group.steps) {
    const plan::Rows rows = binding.variant.steps[member].rows;
    ranges.push_back({binding.firstRow(input, rows), binding.rowCount(rows)});
    firstRow = std::min(firstRow, ranges.back().begin);
  }

  llvm::SmallVector<int64_t, plan::Gemm::maxGroupSize> counts(ranges.size());
  llvm::SmallVector<int64_t> takenEnds;
  for (size_t turn = 0; turn < ranges.size(); ++turn) {
    const size_t member = group.hasGates ? ranges.size() - 1 - turn : turn;
    if (ranges[member].count == 0)
      continue;
    const int64_t first = (ranges[member].begin - firstRow) / FusedCosts::tileRows;
    const int64_t last = (ranges[member].end() - 1 - firstRow) / FusedCosts::tileRows;
    counts[member] = last - first + 1;
    for (const int64_t end : {first, last}) {
      if (llvm::is_contained(takenEnds, end))
        --counts[member];
      takenEnds.push_back(end);
      if (first == last)
        break;
    }
  }
  return counts;
}

struct Tiling {
  int64_t tilesAcross = 0;
  int64_t waves = 0;
  double micros = std::numeric_limits<double>::infinity();
};

Tiling chooseTiling(const Cluster &cluster, int64_t pairs, int64_t tileRows, int64_t columns,
                    int64_t depth) {
  const double pairFlopsPerMicro = 2 * cluster.fused.teraflops * 1e6 / cluster.multiprocessors;
  Tiling best;
  for (const GemmTile &tile : cluster.fused.tiles) {
    const int64_t across = llvm::divideCeilSigned(columns, tile.columns);
    const int64_t waves = llvm::divideCeilSigned(tileRows * across, pairs);
    const double tileFlops = 2.0 * tile.rows * tile.columns * depth;
    const double micros =
        waves * (cluster.fused.waveMicros + (tileFlops / (pairFlopsPerMicro * tile.efficiency)));
    if (micros < best.micros)
      best = {across, waves, micros};
  }
  return best;
}

} // namespace

std::optional<std::string> findFusionObstacle(const Cluster &cluster, const plan::Binding &binding,
                                              const plan::Gemm &gemm) {
  if (!cluster.fused.isAvailable)
    return "the fused kernel needs a Hopper GPU";
  if (binding.plan.dtype == plan::DType::F32)
    return "the fused kernel takes bf16 and f16, not f32";
  for (const plan::View view : {gemm.input, gemm.output}) {
    const plan::Range columns = binding.columnsOf(view);
    for (const int64_t width : {columns.count, columns.begin, binding.pitchOf(view.buffer)})
      if (width % columnGrain != 0)
        return llvm::formatv("the fused kernel needs widths that {0} divides, not {1}", columnGrain,
                             width);
  }
  return std::nullopt;
}

void priceGroup(const Cluster &cluster, const plan::Binding &binding, const plan::FusedGroup &group,
                std::span<StepCost> costs) {
  const auto &gemm = std::get<plan::Gemm>(binding.variant.steps[group.steps.front()].operation);
  const auto tileRows = tileRowsOf(binding, group, gemm.input.buffer);
  const int64_t allTileRows = std::accumulate(tileRows.begin(), tileRows.end(), int64_t{0});
  const int64_t columns = binding.columnsOf(gemm.output).count;
  const int64_t depth = binding.columnsOf(gemm.input).count;
  if (allTileRows == 0 || columns == 0)
    return;

  int64_t rows = 0;
  for (const int member : group.steps)
    rows += binding.rowCount(binding.variant.steps[member].rows);
  const int64_t pairs = std::max<int64_t>(1, (cluster.multiprocessors - gemm.spareSms) / 2);
  const Tiling tiling = chooseTiling(cluster, pairs, allTileRows, columns, depth);
  const double waveMicros =
      std::max(tiling.micros, gemmMemoryMicros(cluster, binding.plan.dtype, rows, columns, depth)) /
      tiling.waves;

  // A member is announced once the wave with its last tile ends. After a gate, the kernel still has
  // all the waves that the tiles from there on fill, so those are counted from the end.
  int64_t tiles = 0;
  int64_t waves = 0;
  for (size_t turn = 0; turn < tileRows.size(); ++turn) {
    const size_t member = group.hasGates ? tileRows.size() - 1 - turn : turn;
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
