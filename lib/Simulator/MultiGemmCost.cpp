#include "tpo/Simulator/MultiGemmCost.h"

#include "plan/fusion/FusedTiles.h"

#include "llvm/ADT/STLExtras.h"

#include <cmath>

namespace tpo {
namespace {

/// About the size of the GEMMs on which tpo-profile measures `fused.chain_tflops`.
constexpr double profiledFlops = 4e11;

/// The efficiency of the profile's tile that is nearest to `width`.
double efficiencyOf(const Cluster &cluster, int64_t width) {
  return llvm::min_element(cluster.fused.tiles,
                           [&](const GemmTile &lhs, const GemmTile &rhs) {
                             return std::abs(lhs.columns - width) < std::abs(rhs.columns - width);
                           })
      ->efficiency;
}

/// The stage whose result, or whose activation's result, stage `reader` takes.
int producerOf(const plan::Variant &variant, const plan::FusedGroup &group, size_t reader) {
  const plan::Step &step = variant.steps[group.steps[reader]];
  const int input = gemmOf(step.operation).input.buffer;
  for (size_t stage = 0; stage < reader; ++stage) {
    const plan::Step &earlier = variant.steps[group.steps[stage]];
    const int activation = group.activations[stage];
    const plan::View output = activation == plan::FusedGroup::noActivation
                                  ? gemmOf(earlier.operation).output
                                  : gatedActivationOf(variant.steps[activation].operation)->output;
    if (output.buffer == input && earlier.rows == step.rows)
      return group.steps[stage];
  }
  return StepCost::Stage::noProducer;
}

} // namespace

double TilePool::run(const StepCost::Stage &stage, double readyAt) {
  blockedUntil = std::max(blockedUntil, readyAt);
  double endAt = blockedUntil;
  // Pairs that come free in the first half of its tiles' time, and find none of them left, are
  // idle.
  int64_t idle = -stage.tiles;
  const double halfway = nextFreeAt() + (stage.tileMicros / 2);
  for (const auto &[at, pairs] : freeAt)
    idle += at < halfway ? pairs : 0;
  const double busy =
      1 - (static_cast<double>(std::max<int64_t>(idle, 0)) / static_cast<double>(allPairs));
  const double tileMicros = stage.tileMicros + (stage.crowdedMicros * busy * busy);
  for (int64_t left = stage.tiles; left > 0;) {
    auto &[at, pairs] = freeAt.back();
    const int64_t taken = std::min(pairs, left);
    endAt = std::max(at, blockedUntil) + tileMicros;
    left -= taken;
    pairs -= taken;
    if (pairs == 0)
      freeAt.pop_back();
    const auto place = std::ranges::lower_bound(freeAt, endAt, std::greater(), &Pairs::first);
    if (place != freeAt.end() && place->first == endAt)
      place->second += taken;
    else
      freeAt.insert(place, {endAt, taken});
  }
  return endAt;
}

int64_t pairsOfMultiGemm(const Cluster &cluster, int64_t spareSms) {
  return std::max<int64_t>(1, (cluster.multiprocessors - spareSms) / 2);
}

StageShape shapeOfStage(const Cluster &cluster, const plan::Binding &binding,
                        const plan::Step &step) {
  const auto &launch = std::get<plan::Launch>(step.operation);
  const plan::Work work = launch.kernel->workOf(binding, launch);
  const int64_t columns = binding.columnsOf(gemmOf(step.operation).output).count;
  // Adapters count as more depth.
  const int64_t depth =
      work.inputColumns + (static_cast<int64_t>(work.flops) / std::max<int64_t>(2 * columns, 1));
  const double flops = 2.0 * binding.window.tokens.count * columns * depth;
  return {binding.rowCount(step.rows), columns, depth,
          slowdownOf(cluster, flops) / slowdownOf(cluster, profiledFlops)};
}

StepCost::Stage stageOf(const Cluster &cluster, plan::DType dtype, const StageShape &shape,
                        int64_t pairs) {
  const auto [rows, columns, depth, slowdown, isTail] = shape;
  const FusedCosts &fused = cluster.fused;
  const plan::StageTiles tiles = plan::tilesOfStage(rows, columns, pairs, isTail);

  const auto microsAt = [&](double teraflops) {
    return 1.0 * plan::fusedTileRows * tiles.width * depth * cluster.multiprocessors /
           (teraflops * 1e6);
  };
  const double teraflops =
      fused.multiGemmTeraflops > 0 ? fused.multiGemmTeraflops : fused.teraflops;
  const double mathMicros = slowdown * microsAt(teraflops) / efficiencyOf(cluster, tiles.width);
  // Each stage reads its weights anew.
  const double waves = std::max(1.0, static_cast<double>(tiles.count()) / pairs);
  const double memoryMicros = gemmMemoryMicros(cluster, dtype, rows, columns, depth) / waves;
  // Where the two times are near, the shared-memory ring is too short to hide one under the other.
  const double busyMicros = std::cbrt(std::pow(mathMicros, 3) + std::pow(memoryMicros, 3));
  // The L2 cache only just feeds all SMs with wide tiles, and narrower ones load more for each sum.
  const auto loadsOf = [](double width) { return (plan::fusedTileRows + width) / width; };
  const double cacheMicros =
      microsAt(fused.teraflops) * loadsOf(tiles.width) / loadsOf(plan::wideStageTile);
  return {.tiles = tiles.count(),
          .tileMicros = fused.waveMicros + busyMicros,
          .crowdedMicros = std::max(0.0, cacheMicros - busyMicros),
          .pairs = pairs};
}

StepCost stageCost(const Cluster &cluster, const plan::Binding &binding, const plan::Step &step,
                   int64_t pairs) {
  const StepCost::Stage stage =
      stageOf(cluster, binding.plan.dtype, shapeOfStage(cluster, binding, step), pairs);
  const double micros = stage.tiles * stage.tileMicros / pairs;
  return {.deviceMicros = micros, .smMicros = micros, .isFused = true, .stage = stage};
}

StepCost costBesideMultiGemm(const Cluster &cluster, const plan::Binding &binding,
                             const plan::Step &step, bool isReadyFlag) {
  if (isReadyFlag) {
    const auto *signal = std::get_if<plan::Signal>(&step.operation);
    if (!signal)
      return {};
    return {.deviceMicros = cluster.fused.readyFlagMicros +
                            (signal->peers.size() * cluster.peerCopy.perFlagMicros),
            .hostMicros =
                cluster.host.sendMicros + (signal->peers.size() * cluster.host.perCopyMicros)};
  }
  StepCost cost = stepCost(cluster, binding, step);
  // It runs in the registers that the multi-GEMM kernel leaves, and so takes no turn on the SMs.
  if (std::exchange(cost.smMicros, 0) > 0)
    cost.deviceMicros /= cluster.fused.rowKernelSpeed;
  return cost;
}

void priceMultiGemm(const Cluster &cluster, const plan::Binding &binding,
                    const plan::FusedGroup &group, std::span<StepCost> costs) {
  const std::vector<plan::Step> &steps = binding.variant.steps;
  const int first = group.steps.front();
  const int last = group.steps.back();
  const int64_t pairs =
      pairsOfMultiGemm(cluster, std::get<plan::Launch>(steps[first].operation).spareSms);
  for (auto [stage, member] : llvm::enumerate(group.steps)) {
    StepCost &cost = costs[member] = stageCost(cluster, binding, steps[member], pairs);
    cost.stage->producer = producerOf(binding.variant, group, stage);
    cost.followsMember = member != first;
    cost.precedesMember = member != last;
    if (const int activation = group.activations[stage];
        activation != plan::FusedGroup::noActivation)
      costs[activation] = {.isFused = true, .followsMember = true, .stage = StepCost::Stage{}};
  }
  costs[first].hostMicros = 2 * cluster.fused.hostMicros;

  const std::vector<bool> isReadyFlag = plan::findSignalsOfRows(binding.variant);
  double lostMicros = 0;
  for (int index = first; index < std::ssize(steps); ++index)
    if (steps[index].lane != plan::computeLane && !llvm::is_contained(steps[index].after, last)) {
      lostMicros +=
          costs[index].smMicros * cluster.fused.rowKernelLoss / cluster.fused.rowKernelSpeed;
      costs[index] = costBesideMultiGemm(cluster, binding, steps[index], isReadyFlag[index]);
    }

  double kernelMicros = 0;
  for (const int member : group.steps)
    kernelMicros += costs[member].deviceMicros;
  for (const int member : group.steps)
    costs[member].stage->tileMicros *= 1 + (lostMicros / kernelMicros);
}

} // namespace tpo
