#include "KernelCost.h"

#include "plan/Operands.h"
#include "tpo/Network/Units.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/Support/MathExtras.h"

#include <limits>

namespace tpo {
namespace {

/// A gradient's element is an f32 that is read and then written.
constexpr double accumulatedBytes = 2 * sizeof(float);

double memoryMicros(const Cluster &cluster, double bytes) {
  return network::microsToMove(bytes,
                               cluster.memoryGigabytesPerSecond * cluster.kernel.memoryEfficiency);
}

double mathMicros(const Cluster &cluster, double flops, double efficiency) {
  return flops / (cluster.gemm.teraflops * 1e6 * efficiency);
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

/// How many keys a query sees, on average over a sequence.
double meanVisibleTokens(int64_t length, int64_t window) {
  const auto reach = static_cast<double>(window == 0 ? length : std::min(window, length));
  return reach - (reach * (reach - 1) / (2.0 * length));
}

/// For a kernel that makes `products` matrix products as large as Q * K^T.
double productsMicros(const Cluster &cluster, plan::DType dtype, const AttentionWork &work,
                      int products) {
  if (work.tokens == 0)
    return 0;
  const int64_t length = std::min(work.tokens, work.sequenceTokens);
  const double flops =
      2 * products * meanVisibleTokens(length, work.window) * work.tokens * work.queryColumns;
  const double bytes = static_cast<double>(work.tokens) * work.movedColumns * plan::byteSize(dtype);
  return cluster.attention.launchMicros +
         std::max(mathMicros(cluster, flops, cluster.attention.efficiency),
                  memoryMicros(cluster, bytes));
}

StepCost onAllSms(double micros, double hostMicros) {
  return {.deviceMicros = micros, .hostMicros = hostMicros, .smMicros = micros};
}

/// A visitor over the operation of a step that has rows.
struct Pricer {
  const Cluster &cluster;
  const plan::Binding &binding;
  const plan::Step &step;
  int64_t rows;

  StepCost operator()(const plan::Gemm &gemm) const {
    const auto kind = gemm.transposesWeight ? plan::GemmKind::InputGrad : plan::GemmKind::Forward;
    return onAllSms(
        gemmMicros(cluster, binding.plan.dtype, rows, width(gemm.output), width(gemm.input)) *
            tunedShare(kind, gemm.input, gemm.output),
        cluster.host.gemmMicros);
  }

  StepCost operator()(const plan::WeightGrad &grad) const {
    return onAllSms(weightGradMicros(cluster, binding.plan.dtype, rows, width(grad.outputGrad),
                                     width(grad.input)) *
                        tunedShare(plan::GemmKind::WeightGrad, grad.input, grad.outputGrad),
                    cluster.host.gemmMicros);
  }

  [[nodiscard]] double tunedShare(plan::GemmKind kind, plan::View input, plan::View output) const {
    const int64_t inputs = width(input);
    const int64_t outputs = width(output);
    for (const auto &[choice, timeShare] : cluster.gemm.choices)
      if (choice.covers(kind, rows, inputs, outputs))
        return timeShare;
    return 1;
  }

  StepCost operator()(const plan::Attention &attention) const {
    return onAllSms(attentionMicros(cluster, binding.plan.dtype, workOf(attention)),
                    cluster.host.attentionMicros);
  }

  StepCost operator()(const plan::AttentionGrad &grad) const {
    return onAllSms(attentionGradMicros(cluster, binding.plan.dtype, workOf(grad)),
                    cluster.host.attentionMicros);
  }

  StepCost operator()(const plan::Embed &embed) const {
    return rowKernel(heldShare(embed.table) * bytesOf(embed.output));
  }

  StepCost operator()(const plan::EmbedGrad &grad) const {
    return rowKernel(heldShare(grad.table) * width(grad.outputGrad) * accumulatedBytes);
  }

  StepCost operator()(const auto & /*rowKernel*/) const { return rowKernel(0); }

  /// A kernel that moves each of its operands once, and `tableBytes` more for each row.
  [[nodiscard]] StepCost rowKernel(double tableBytes) const {
    const plan::Operands operands = plan::operandsOf(step.operation);
    double rowBytes = tableBytes;
    for (const plan::View view : llvm::concat<const plan::View>(operands.reads, operands.writes))
      if (binding.shapeOf(view.buffer).space != plan::RowSpace::Single)
        rowBytes += bytesOf(view);
    if (operands.inbox)
      rowBytes += (binding.plan.tp - 1) * bytesOf({*operands.inbox});
    // A kernel that takes runs has room for one block's.
    const bool isByBlock =
        step.rows.block == plan::Rows::allBlocks && !operands.needsRowsBackToBack;
    const auto launches = static_cast<double>(isByBlock ? binding.variant.blocks.size() : 1);
    return onAllSms(launches * rowKernelMicros(cluster, rowBytes * rows / launches),
                    launches * cluster.host.kernelMicros);
  }

  [[nodiscard]] AttentionWork workOf(const auto &attention) const {
    return {.tokens = rows,
            .sequenceTokens = cluster.attention.sequenceTokens,
            .window = attention.window,
            .queryColumns = width(attention.query),
            .movedColumns = width(attention.query) + width(attention.key) + width(attention.value) +
                            width(attention.output)};
  }

  /// Of the tokens, those whose row of the table this rank holds, if all ids are equally likely.
  [[nodiscard]] double heldShare(plan::WeightIndex table) const {
    const plan::Extent &ids = binding.function.weights[table].parts.front();
    return static_cast<double>(ids.on(binding.rank, binding.plan.tp).count) / ids.size;
  }

  [[nodiscard]] int64_t width(plan::View view) const { return binding.columnsOf(view).count; }
  [[nodiscard]] double bytesOf(plan::View view) const {
    return static_cast<double>(width(view) *
                               binding.plan.elementBytes(binding.shapeOf(view.buffer)));
  }
};

} // namespace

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

double attentionMicros(const Cluster &cluster, plan::DType dtype, const AttentionWork &work) {
  // Q * K^T and P * V.
  return productsMicros(cluster, dtype, work, 2);
}

double attentionGradMicros(const Cluster &cluster, plan::DType dtype, const AttentionWork &work) {
  // Q * K^T again, and the gradients of V, P, Q and K. Each tensor moves with its gradient.
  AttentionWork backward = work;
  backward.movedColumns *= 2;
  return productsMicros(cluster, dtype, backward, 5);
}

StepCost kernelCost(const Cluster &cluster, const plan::Binding &binding, const plan::Step &step) {
  const int64_t rows = binding.rowCount(step.rows);
  return rows == 0 ? StepCost{} : std::visit(Pricer{cluster, binding, step, rows}, step.operation);
}

} // namespace tpo
