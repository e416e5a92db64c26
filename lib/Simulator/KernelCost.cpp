#include "KernelCost.h"

#include "AttentionCost.h"
#include "ExpertCost.h"
#include "plan/Limits.h"
#include "plan/fusion/Adapter.h"
#include "support/Arithmetic.h"
#include "tpo/Network/Units.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/Support/MathExtras.h"

#include <limits>

namespace tpo {
namespace {

/// A gradient's element is an f32 that is read and then written.
constexpr double accumulatedBytes = 2 * sizeof(float);

double bestGemmEfficiency(const Cluster &cluster) {
  return std::ranges::max(cluster.gemm.tiles, {}, &GemmTile::efficiency).efficiency;
}

double tiledMicros(const Cluster &cluster, int64_t rows, int64_t columns, int64_t depth) {
  double micros = std::numeric_limits<double>::infinity();
  for (const GemmTile &tile : cluster.gemm.tiles) {
    // A library may swap the operands, which lays the tile the other way.
    const uint64_t tiles =
        std::min(llvm::divideCeil(rows, tile.rows) * llvm::divideCeil(columns, tile.columns),
                 llvm::divideCeil(rows, tile.columns) * llvm::divideCeil(columns, tile.rows));
    const double waveFlops = 2.0 * tile.rows * tile.columns * depth * cluster.multiprocessors;
    const double waveMicros =
        mathMicros(cluster, waveFlops, tile.efficiency) + cluster.gemm.waveMicros;
    micros = std::min(micros, llvm::divideCeil(tiles, cluster.multiprocessors) * waveMicros);
  }
  return micros;
}

StepCost onAllSms(double micros, double hostMicros) {
  return {.deviceMicros = micros, .hostMicros = hostMicros, .smMicros = micros};
}

double libraryGemmMicros(const Cluster &cluster, plan::DType dtype, const plan::Work &work,
                         int64_t rows) {
  if (work.gemmKind == plan::GemmKind::Forward && rows <= cluster.gemm.thinRows)
    return cluster.gemm.thinLaunchMicros +
           mathMicros(cluster, 2.0 * rows * work.outputColumns * work.inputColumns, 1) +
           (gemmMemoryMicros(cluster, dtype, rows, work.outputColumns, work.inputColumns) *
            cluster.kernel.memoryEfficiency / cluster.gemm.thinEfficiency);
  const double micros =
      (work.gemmKind == plan::GemmKind::WeightGrad ? weightGradMicros : gemmMicros)(
          cluster, dtype, rows, work.outputColumns, work.inputColumns);
  for (const auto &[choice, timeShare] : cluster.gemm.choices)
    if (choice.covers(work.gemmKind, rows, work.inputColumns, work.outputColumns))
      return micros * timeShare;
  return micros;
}

/// The GEMM takes `micros` without its adapters.
StepCost adaptedGemmCost(const Cluster &cluster, const plan::Adapter &adapter,
                         const plan::Work &work, int64_t rows, double micros) {
  if (cluster.fused.isAvailable && rows >= plan::fewestRowsOfAdaptedKernel)
    return onAllSms(micros + mathMicros(cluster, work.flops * rows, bestGemmEfficiency(cluster)),
                    2 * cluster.fused.hostMicros);
  const int products = 1 + adapter.partCount;
  return onAllSms(micros + (products * cluster.gemm.launchMicros) +
                      memoryMicros(cluster, work.extraBytes * rows),
                  (1 + products) * cluster.host.gemmMicros);
}

/// The bytes of a row of each buffer of a launch, which it moves once.
double rowBytesOf(const plan::Binding &binding, const plan::Launch &launch) {
  double bytes = 0;
  for (auto [spec, view] : llvm::zip_equal(launch.kernel->operands, launch.operands))
    if (view.isPresent() && !spec.isWeight() && spec.addressing != plan::Addressing::SingleRow)
      bytes += static_cast<double>(
          (spec.access == plan::Access::ReadPeers ? binding.plan.tp - 1 : 1) *
          binding.columnsOf(view).count * binding.plan.elementBytes(binding.shapeOf(view.buffer)));
  return bytes;
}

} // namespace

double slowdownOf(const Cluster &cluster, double flops) {
  const double micros = mathMicros(cluster, flops, 1);
  return 1 + (cluster.gemm.throttleLoss * micros / (micros + cluster.gemm.throttleOnsetMicros));
}

double memoryMicros(const Cluster &cluster, double bytes) {
  return network::microsToMove(bytes,
                               cluster.memoryGigabytesPerSecond * cluster.kernel.memoryEfficiency);
}

double mathMicros(const Cluster &cluster, double flops, double efficiency) {
  return flops / (cluster.gemm.teraflops * 1e6 * efficiency);
}

double gemmMicros(const Cluster &cluster, plan::DType dtype, int64_t rows, int64_t columns,
                  int64_t depth) {
  if (rows == 0 || columns == 0)
    return 0;
  return cluster.gemm.launchMicros +
         std::max(tiledMicros(cluster, rows, columns, depth),
                  gemmMemoryMicros(cluster, dtype, rows, columns, depth));
}

double gemmMemoryMicros(const Cluster &cluster, plan::DType dtype, int64_t rows, int64_t columns,
                        int64_t depth) {
  const double elements =
      (static_cast<double>(rows + columns) * depth) + (static_cast<double>(rows) * columns);
  return memoryMicros(cluster, elements * plan::byteSize(dtype));
}

double weightGradMicros(const Cluster &cluster, plan::DType dtype, int64_t tokens,
                        int64_t outputColumns, int64_t inputColumns) {
  if (tokens == 0)
    return 0;
  const double operandBytes =
      static_cast<double>(tokens) * (outputColumns + inputColumns) * plan::byteSize(dtype);
  // A tile's epilogue reads and writes the gradient while its tensor cores stand idle.
  return cluster.gemm.launchMicros +
         std::max(tiledMicros(cluster, outputColumns, inputColumns, tokens),
                  memoryMicros(cluster, operandBytes)) +
         memoryMicros(cluster, accumulatedBytes * outputColumns * inputColumns);
}

double rowKernelMicros(const Cluster &cluster, double bytes) {
  return bytes == 0 ? 0 : cluster.kernel.launchMicros + memoryMicros(cluster, bytes);
}

StepCost kernelCost(const Cluster &cluster, const plan::Binding &binding, const plan::Step &step) {
  const int64_t rows = binding.rowCount(step.rows);
  if (rows == 0)
    return {};
  const auto &launch = std::get<plan::Launch>(step.operation);
  const plan::KernelTraits &traits = launch.kernel->traits;
  const plan::Work work = launch.kernel->workOf(binding, launch);
  const plan::DType dtype = binding.plan.dtype;
  if (traits.kind == plan::KernelClass::Gemm) {
    if (const std::optional<StepCost> cost = expertCost(cluster, binding, step))
      return *cost;
    const double flops = 2.0 * binding.window.tokens.count * work.outputColumns * work.inputColumns;
    const double micros =
        slowdownOf(cluster, flops) * libraryGemmMicros(cluster, dtype, work, rows);
    if (const std::optional<plan::Adapter> adapter = adapterOf(step.operation))
      return adaptedGemmCost(cluster, *adapter, work, rows, micros);
    return onAllSms(micros, cluster.host.gemmMicros);
  }
  if (traits.kind == plan::KernelClass::Attention)
    return attentionCost(cluster, binding, step);

  const bool hasManyRuns =
      step.rows.block == plan::Rows::allBlocks && traits.rowMode == plan::RowMode::Runs;
  const auto launches = static_cast<double>(
      hasManyRuns
          ? ceilDiv(std::ssize(binding.variant.blocks) * binding.plan.tp, plan::limits::runs)
          : 1);
  const double bytes = (work.extraBytes + rowBytesOf(binding, launch)) * rows;
  const double arithmeticMicros =
      mathMicros(cluster, work.flops * rows, bestGemmEfficiency(cluster));
  return onAllSms(std::max(launches * rowKernelMicros(cluster, bytes / launches),
                           (launches * cluster.kernel.launchMicros) + arithmeticMicros),
                  launches * cluster.host.kernelMicros);
}

} // namespace tpo
