#include "ExpertCost.h"

#include "kernels/experts/Experts.h"
#include "support/Arithmetic.h"

#include <cmath>

namespace tpo {
namespace {

/// Adds up the kernels of one step.
class ExpertPrices {
public:
  ExpertPrices(const Cluster &cluster, plan::DType dtype, const kernels::ExpertSizes &sizes,
               int64_t tokens)
      : cluster(cluster), dtype(dtype), tokens(static_cast<double>(tokens)) {
    const double chance = static_cast<double>(sizes.slots) / static_cast<double>(sizes.experts);
    const auto experts = static_cast<double>(sizes.local.count);
    slots = experts * chance * this->tokens;
    // In a decode step most experts get no token, and their weights are not read.
    busyExperts = std::llround(
        std::max(experts * (1 - std::pow(1 - std::min(chance, 1.0), this->tokens)), 1.0));
    rowsPerExpert = std::llround(std::max(slots / static_cast<double>(busyExperts), 1.0));
    // The sort reads the routing twice.
    add(rowKernelMicros(cluster, 2 * this->tokens * sizes.slots * sizeof(int32_t)));
  }

  /// It has the tiles and the weights of one GEMM with the busy experts' columns side by side.
  void addProduct(int64_t columns, int64_t depth) {
    add(slowdownOf(cluster, 2 * slots * columns * depth) *
        gemmMicros(cluster, dtype, rowsPerExpert, busyExperts * columns, depth));
  }
  void addWeightGradient(int64_t rows, int64_t columns) {
    add(weightGradMicros(cluster, dtype, rowsPerExpert, busyExperts * rows, columns));
  }
  void addRowKernel(int64_t slotColumns, int64_t tokenColumns) {
    add(rowKernelMicros(cluster,
                        ((slots * slotColumns) + (tokens * tokenColumns)) * plan::byteSize(dtype)));
  }

  [[nodiscard]] StepCost times(int64_t turns) const {
    return {.deviceMicros = turns * micros,
            .hostMicros = turns * launches * cluster.host.kernelMicros,
            .smMicros = turns * micros};
  }

private:
  void add(double kernelMicros) {
    micros += kernelMicros;
    ++launches;
  }

  const Cluster &cluster;
  plan::DType dtype;
  double tokens;
  /// Those of the rank's experts.
  double slots = 0;
  int64_t busyExperts = 0;
  int64_t rowsPerExpert = 0;
  double micros = 0;
  int launches = 0;
};

} // namespace

std::optional<StepCost> expertCost(const Cluster &cluster, const plan::Binding &binding,
                                   const plan::Step &step) {
  const auto &launch = std::get<plan::Launch>(step.operation);
  if (launch.is(kernels::groupedWeightGrad)) {
    const kernels::ExpertSizes sizes =
        kernels::groupedWeightGrad.sizesOf(binding, launch, kernels::groupedWeightGrad.weight);
    ExpertPrices prices(cluster, binding.plan.dtype, sizes, binding.rowCount(step.rows));
    prices.addWeightGradient(sizes.outputColumns, sizes.inputColumns);
    return prices.times(1);
  }
  const kernels::GroupedMlpKernel *kernel = kernels::groupedMlpOf(step.operation);
  if (kernel == nullptr)
    return std::nullopt;

  const kernels::ExpertSizes sizes = kernel->sizesOf(binding, launch, kernel->down);
  const int64_t hidden = sizes.outputColumns;
  const int64_t inner = sizes.inputColumns;
  const int64_t rows = binding.rowCount(step.rows);
  const int64_t turns =
      ceilDiv(rows, kernels::ExpertWorkspace(sizes, rows, /*isForMlp=*/true).tokens);
  ExpertPrices prices(cluster, binding.plan.dtype, sizes, ceilDiv(rows, turns));
  if (launch.is(kernels::groupedMlpGrad)) {
    prices.addProduct(inner, hidden);
    prices.addRowKernel((launch.has(kernels::groupedMlpGrad.activated) ? 6 : 5) * inner, 0);
    prices.addProduct(hidden, 2 * inner);
  } else {
    prices.addProduct(2 * inner, hidden);
    if (!launch.has(kernels::groupedMlp.output))
      return prices.times(turns);
    prices.addRowKernel(3 * inner, 0);
    prices.addProduct(hidden, inner);
  }
  prices.addRowKernel(hidden, hidden);
  return prices.times(turns);
}

} // namespace tpo
