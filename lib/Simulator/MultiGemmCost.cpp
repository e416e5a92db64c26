#include "tpo/Simulator/MultiGemmCost.h"

#include "plan/fusion/FusedTiles.h"

#include "llvm/ADT/STLExtras.h"

#include <cmath>

namespace tpo {
namespace {

/// The efficiency of the profile's tile that is nearest to `width`.
double efficiencyOf(const Cluster &cluster, int64_t width) {
  return llvm::min_element(cluster.fused.tiles,
                           [&](const GemmTile &lhs, const GemmTile &rhs) {
                             return std::abs(lhs.columns - width) < std::abs(rhs.columns - width);
                           })
      ->efficiency;
}

/// The link whose result, or whose activation's result, link `reader` takes.
int producerOf(const plan::Variant &variant, const plan::FusedGroup &chain, size_t reader) {
  const plan::Step &step = variant.steps[chain.steps[reader]];
  const int input = std::get<plan::Gemm>(step.operation).input.buffer;
  for (size_t link = 0; link < reader; ++link) {
    const plan::Step &earlier = variant.steps[chain.steps[link]];
    const int activation = chain.activations[link];
    const plan::View output =
        activation == plan::FusedGroup::noActivation
            ? std::get<plan::Gemm>(earlier.operation).output
            : std::get<plan::Activate>(variant.steps[activation].operation).output;
    if (output.buffer == input && earlier.rows == step.rows)
      return chain.steps[link];
  }
  return StepCost::Link::noProducer;
}

} // namespace

double TilePool::run(const StepCost::Link &link, double readyAt) {
  gateAt = std::max(gateAt, readyAt);
  double endAt = gateAt;
  for (int64_t tile = 0; tile < link.tiles; ++tile) {
    std::ranges::pop_heap(freeAt, std::greater());
    endAt = freeAt.back() = std::max(freeAt.back(), gateAt) + link.tileMicros;
    std::ranges::push_heap(freeAt, std::greater());
  }
  return endAt;
}

int64_t pairsOfChain(const Cluster &cluster, int64_t spareSms) {
  return std::max<int64_t>(1, (cluster.multiprocessors - spareSms) / 2);
}

StepCost::Link linkOf(const Cluster &cluster, plan::DType dtype, int64_t rows, int64_t columns,
                      int64_t depth, int64_t pairs) {
  const FusedCosts &fused = cluster.fused;
  const plan::LinkTiles tiles = plan::tilesOfLink(rows, columns, pairs);

  const double teraflops = fused.chainTeraflops > 0 ? fused.chainTeraflops : fused.teraflops;
  const double pairFlopsPerMicro = 2 * teraflops * 1e6 / cluster.multiprocessors;
  const double mathMicros = 2.0 * plan::fusedTileRows * tiles.width * depth /
                            (pairFlopsPerMicro * efficiencyOf(cluster, tiles.width));
  // Each link reads its weights anew.
  const double waves = std::max(1.0, static_cast<double>(tiles.count()) / pairs);
  const double memoryMicros = gemmMemoryMicros(cluster, dtype, rows, columns, depth) / waves;
  // Where the two times are near, the ring of stages is too short to hide one under the other.
  const double busyMicros = std::cbrt(std::pow(mathMicros, 3) + std::pow(memoryMicros, 3));
  return {.tiles = tiles.count(), .tileMicros = fused.waveMicros + busyMicros, .pairs = pairs};
}

StepCost linkCost(const Cluster &cluster, const plan::Binding &binding, const plan::Step &step,
                  int64_t pairs) {
  const auto &gemm = std::get<plan::Gemm>(step.operation);
  const StepCost::Link link =
      linkOf(cluster, binding.plan.dtype, binding.rowCount(step.rows),
             binding.columnsOf(gemm.output).count, binding.columnsOf(gemm.input).count, pairs);
  const double micros = link.tiles * link.tileMicros / pairs;
  return {.deviceMicros = micros, .smMicros = micros, .isFused = true, .link = link};
}

StepCost costBesideChain(const Cluster &cluster, const plan::Binding &binding,
                         const plan::Step &step, bool isBeacon) {
  if (isBeacon) {
    const auto *signal = std::get_if<plan::Signal>(&step.operation);
    if (!signal)
      return {};
    return {.deviceMicros = cluster.fused.beaconMicros,
            .hostMicros =
                cluster.host.sendMicros + (signal->peers.size() * cluster.host.perCopyMicros)};
  }
  StepCost cost = stepCost(cluster, binding, step);
  // It runs in the registers that the chain leaves, and so takes no turn on the SMs.
  if (std::exchange(cost.smMicros, 0) > 0)
    cost.deviceMicros /= cluster.fused.rowKernelSpeed;
  return cost;
}

void priceChain(const Cluster &cluster, const plan::Binding &binding, const plan::FusedGroup &chain,
                std::span<StepCost> costs) {
  const std::vector<plan::Step> &steps = binding.variant.steps;
  const int first = chain.steps.front();
  const int last = chain.steps.back();
  const int64_t pairs =
      pairsOfChain(cluster, std::get<plan::Gemm>(steps[first].operation).spareSms);
  for (auto [link, member] : llvm::enumerate(chain.steps)) {
    StepCost &cost = costs[member] = linkCost(cluster, binding, steps[member], pairs);
    cost.link->producer = producerOf(binding.variant, chain, link);
    cost.followsMember = member != first;
    cost.precedesMember = member != last;
    if (const int activation = chain.activations[link];
        activation != plan::FusedGroup::noActivation)
      costs[activation] = {.isFused = true, .followsMember = true, .link = StepCost::Link{}};
  }
  costs[first].hostMicros = 2 * cluster.fused.hostMicros;

  const std::vector<bool> beacons = plan::findSignalsOfRows(binding.variant);
  double lostMicros = 0;
  for (int index = first; index < std::ssize(steps); ++index)
    if (steps[index].lane != plan::computeLane && !llvm::is_contained(steps[index].after, last)) {
      lostMicros +=
          costs[index].smMicros * cluster.fused.rowKernelLoss / cluster.fused.rowKernelSpeed;
      costs[index] = costBesideChain(cluster, binding, steps[index], beacons[index]);
    }

  double chainMicros = 0;
  for (const int member : chain.steps)
    chainMicros += costs[member].deviceMicros;
  for (const int member : chain.steps)
    costs[member].link->tileMicros *= 1 + (lostMicros / chainMicros);
}

} // namespace tpo
