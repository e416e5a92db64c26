#include "device/cuda/fused/MultiGemm.h"

#include "device/cuda/fused/MultiGemmParameters.h"

namespace tpo::runtime::cuda {
namespace {

/// The bytes from the first of some rows to the end of the last.
struct Footprint {
  Footprint() = default;
  Footprint(const Matrix &matrix, plan::Range rows)
      : begin(reinterpret_cast<uintptr_t>(matrix.data) + (2 * rows.begin * matrix.pitch)),
        end(rows.count == 0 ? begin
                            : begin + (2 * (((rows.count - 1) * matrix.pitch) + matrix.columns))) {}

  [[nodiscard]] bool meets(const Footprint &other) const {
    return std::max(begin, other.begin) < std::min(end, other.end);
  }

  uintptr_t begin = 0;
  uintptr_t end = 0;
};

struct Accesses {
  [[nodiscard]] bool conflictsWith(const Accesses &other) const {
    return reads.meets(other.writes) || writes.meets(other.reads) || writes.meets(other.writes);
  }

  Footprint reads;
  Footprint writes;
};

int64_t weightRowsOf(const MultiGemmProduct &product) {
  return product.gemm.output.columns * (product.activation ? 2 : 1);
}

/// Keeps the order of stages that touch the same memory, whichever buffers of the plan that is.
void orderConflicts(const MultiGemmCall &call, fused::MultiGemmParameters &parameters) {
  std::array<Accesses, plan::maxMultiGemmStages> accesses;
  for (size_t index = 0; index < call.stages.size(); ++index) {
    const MultiGemmStage &stage = call.stages[index];
    const GemmCall &gemm = call.products[stage.product].gemm;
    accesses[index] = {{gemm.input, stage.rows}, {gemm.output, stage.rows}};
    for (size_t earlier = 0; earlier < index; ++earlier)
      if (accesses[index].conflictsWith(accesses[earlier]))
        parameters.stages[index].after |= 1U << earlier;
  }
}

} // namespace

MultiGemm::MultiGemm(plan::DType dtype)
    : launcher(dtype),
      kernel(fused::Launcher::load(dtype == plan::DType::F16 ? fused::f16MultiGemmKernel()
                                                             : fused::bf16MultiGemmKernel())) {}

void MultiGemm::launch(const MultiGemmCall &call, int sms, cudaStream_t stream,
                       const uint32_t *abortFlag) const {
  fused::MultiGemmParameters parameters{.stageCount = static_cast<int>(call.stages.size()),
                                        .tickets = call.tickets->address,
                                        .firstTicket = call.tickets->value,
                                        .abortFlag = abortFlag};
  for (size_t index = 0; index < call.products.size(); ++index) {
    const MultiGemmProduct &product = call.products[index];
    const GemmCall &gemm = product.gemm;
    fused::Product &described = parameters.products[index] = {
        .input = launcher.describeInput(gemm),
        .weight = launcher.describeWeight(gemm, weightRowsOf(product), fused::weightBoxRows),
        .stored = {gemm.output, product.halves[0], product.halves[1]},
        .bias = gemm.bias,
        .outputColumns = static_cast<int>(gemm.output.columns),
        .depthSteps = static_cast<int>(ceilDiv(gemm.input.columns, fused::stepDepth)),
        .activates = product.activation.has_value(),
        .function = product.activation.value_or(plan::Activation::Silu)};
    for (int which = 0; which < fused::StoredCount; ++which)
      if (const Matrix &matrix = described.stored[which]; matrix.data)
        described.storedMaps[which] =
            launcher.describeOutput({.rows = gemm.rows, .output = matrix});
  }

  int tiles = 0;
  for (size_t index = 0; index < call.stages.size(); ++index) {
    const MultiGemmStage &stage = call.stages[index];
    const plan::StageTiles cut =
        plan::tilesOfStage(stage.rows.count, weightRowsOf(call.products[stage.product]), sms / 2);
    tiles += static_cast<int>(cut.count());
    stage.done->value += static_cast<uint32_t>(cut.count() * 2 * fused::mathWarps);
    parameters.stages[index] = {.endTile = tiles,
                                .firstRow = static_cast<int>(stage.rows.begin),
                                .endRow = static_cast<int>(stage.rows.end()),
                                .rowTiles = static_cast<int>(cut.down),
                                .product = static_cast<uint8_t>(stage.product),
                                .waitCount = static_cast<uint8_t>(stage.waitCount),
                                .width = static_cast<int16_t>(cut.width),
                                .done = stage.done->address,
                                .doneValue = stage.done->value};
  }
  orderConflicts(call, parameters);
  std::ranges::copy(call.waits, parameters.waits);

  // Every pair draws once more, to learn that nothing is left.
  const int pairs = std::min(sms / 2, tiles);
  call.tickets->value += tiles + pairs;
  fused::Launcher::launch(kernel, pairs, &parameters, stream);
}

} // namespace tpo::runtime::cuda
