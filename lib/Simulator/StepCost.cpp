#include "tpo/Simulator/StepCost.h"

#include "LinkCost.h"
#include "tpo/Simulator/FusedCost.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/Support/MathExtras.h"

#include <limits>

namespace tpo {
namespace {

double memoryMicros(const Cluster &cluster, plan::DType dtype, double elements) {
  return microsToMove(elements * plan::byteSize(dtype),
                      cluster.memoryGigabytesPerSecond * cluster.kernel.memoryEfficiency);
}

double mathMicros(const Cluster &cluster, double flops, double efficiency) {
  return flops / (cluster.gemm.teraflops * 1e6 * efficiency);
}

/// How many keys a query sees, on average over a sequence.
double meanVisibleTokens(int64_t length, int64_t window) {
  const auto reach = static_cast<double>(window == 0 ? length : std::min(window, length));
  return reach - (reach * (reach - 1) / (2.0 * length));
}

StepCost kernelCost(double micros, double hostMicros) {
  return {.deviceMicros = micros, .hostMicros = hostMicros, .smMicros = micros};
}

/// A visitor over one step's operation.
struct Pricer {
  const Cluster &cluster;
  const plan::Binding &binding;
  plan::Rows rows;

  StepCost operator()(const plan::Gemm &gemm) const {
    const double micros = gemmMicros(cluster, binding.plan.dtype, binding.rowCount(rows),
                                     width(gemm.output), width(gemm.input));
    return micros > 0 ? kernelCost(micros, cluster.host.gemmMicros) : StepCost{};
  }

  StepCost operator()(const plan::Combine &combine) const {
    const int64_t partialSums = combine.inbox ? binding.plan.tp : 1;
    return elementwise((partialSums * width(combine.input)) + width(combine.residual) +
                       width(combine.sum) + width(combine.normed));
  }

  StepCost operator()(const plan::Activate &activate) const {
    return elementwise(width(activate.input) + width(activate.multiplier) + width(activate.output));
  }

  StepCost operator()(const plan::Heads &heads) const {
    int64_t columns = 0;
    for (const plan::Heads::Section &section : heads.sections)
      columns += width(section.input) + width(section.output);
    return elementwise(columns);
  }

  StepCost operator()(const plan::Copy &copy) const {
    return elementwise(width(copy.input) + width(copy.output));
  }

  StepCost operator()(const plan::Attention &attention) const {
    const int64_t tokens = binding.rowCount(rows);
    if (tokens == 0)
      return {};
    const int64_t length = std::min(tokens, cluster.attention.sequenceTokens);
    // Two products, Q * K^T and P * V, of two operations for each element.
    const double flops =
        4 * meanVisibleTokens(length, attention.window) * tokens * width(attention.query);
    const int64_t columns = width(attention.query) + width(attention.key) + width(attention.value) +
                            width(attention.output);
    const double micros =
        std::max(mathMicros(cluster, flops, cluster.attention.efficiency),
                 memoryMicros(cluster, binding.plan.dtype, static_cast<double>(tokens) * columns));
    return kernelCost(cluster.attention.launchMicros + micros, cluster.host.attentionMicros);
  }

  StepCost operator()(const auto & /*other*/) const { return elementwise(1); }

  StepCost operator()(const plan::Send &send) const {
    return sendCost(cluster, binding, send, rows);
  }

  StepCost operator()(const plan::Signal &signal) const {
    return {cluster.sync.signalTo(signal.peers.size()), 0, cluster.host.signalMicros};
  }

  StepCost operator()(const plan::Wait &wait) const {
    return {cluster.sync.waitFor(wait.peers.size()), 0, cluster.host.waitMicros};
  }

  StepCost operator()(const plan::Collective &collective) const {
    return collectiveCost(cluster, binding, collective, rows);
  }

  [[nodiscard]] int64_t width(std::optional<plan::View> view) const {
    return view ? binding.columnsOf(*view).count : 0;
  }

  /// A kernel that reads or writes `columns` elements of each row once.
  [[nodiscard]] StepCost elementwise(int64_t columns) const {
    const double elements = static_cast<double>(binding.rowCount(rows)) * columns;
    if (elements == 0)
      return {};
    const double micros = memoryMicros(cluster, binding.plan.dtype, elements);
    return kernelCost(cluster.kernel.launchMicros + micros, cluster.host.kernelMicros);
  }
};

} // namespace

double gemmMicros(const Cluster &cluster, plan::DType dtype, int64_t rows, int64_t columns,
                  int64_t depth) {
  if (rows == 0 || columns == 0)
    return 0;
  double tiledMicros = std::numeric_limits<double>::infinity();
  for (const GemmTile &tile : cluster.gemm.tiles) {
    // A library may swap the operands, which lays the tile the other way.
    const uint64_t tiles =
        std::min(llvm::divideCeil(rows, tile.rows) * llvm::divideCeil(columns, tile.columns),
                 llvm::divideCeil(rows, tile.columns) * llvm::divideCeil(columns, tile.rows));
    const double waveFlops = 2.0 * tile.rows * tile.columns * depth * cluster.multiprocessors;
    const double waveMicros =
        mathMicros(cluster, waveFlops, tile.efficiency) + cluster.gemm.waveMicros;
    tiledMicros =
        std::min(tiledMicros, llvm::divideCeil(tiles, cluster.multiprocessors) * waveMicros);
  }
  return cluster.gemm.launchMicros +
         std::max(tiledMicros, gemmMemoryMicros(cluster, dtype, rows, columns, depth));
}

double gemmMemoryMicros(const Cluster &cluster, plan::DType dtype, int64_t rows, int64_t columns,
                        int64_t depth) {
  const double elements =
      (static_cast<double>(rows + columns) * depth) + (static_cast<double>(rows) * columns);
  return memoryMicros(cluster, dtype, elements);
}

StepCost stepCost(const Cluster &cluster, const plan::Binding &binding, const plan::Step &step) {
  return std::visit(Pricer{cluster, binding, step.rows}, step.operation);
}

std::vector<StepCost> stepCosts(const Cluster &cluster, const plan::Binding &binding) {
  const std::vector<plan::Step> &steps = binding.variant.steps;
  std::vector<StepCost> costs(steps.size());
  for (const plan::FusedGroup &group : plan::fusedGroupsOf(binding.variant))
    if (!findFusionObstacle(cluster, binding,
                            std::get<plan::Gemm>(steps[group.steps[0]].operation)))
      priceGroup(cluster, binding, group, costs);
  for (auto [step, cost] : llvm::zip_equal(steps, costs))
    if (!cost.isFused)
      cost = stepCost(cluster, binding, step);
  return costs;
}

double stepMicros(const Cluster &cluster, const plan::Binding &binding, const plan::Step &step) {
  return stepCost(cluster, binding, step).deviceMicros;
}

} // namespace tpo
