#include "device/cuda/fused/MultiGemm.h"

#include "device/cuda/fused/MultiGemmParameters.h"

namespace tpo::runtime::cuda {
namespace {

int64_t weightRowsOf(const MultiGemmProduct &product) {
  return product.gemm.output.columns * (product.activation && !product.differentiates() ? 2 : 1);
}

fused::Product describeProduct(const fused::Launcher &launcher, const MultiGemmProduct &product) {
  const GemmCall &gemm = product.gemm;
  fused::Product described{
      .input = launcher.describeInput(gemm),
      .weight = launcher.describeWeight(gemm, weightRowsOf(product), fused::weightBoxRows),
      .stored = {gemm.output, product.halves[0], product.halves[1]},
      .bias = gemm.bias,
      .outputColumns = static_cast<int>(gemm.output.columns),
      .depthSteps = static_cast<int>(ceilDiv(gemm.input.columns, fused::stepDepth)),
      .activates = product.activation && !product.differentiates(),
      .function = product.activation.value_or(plan::Activation::Silu),
      .transposesWeight = gemm.transposesWeight};
  if (product.differentiates()) {
    std::ranges::copy(product.halves, described.halves);
    described.stored[fused::Gate] = {};
    described.stored[fused::Multiplier] = product.multiplierGrad;
  }
  for (int which = 0; which < fused::StoredCount; ++which)
    if (const Matrix &matrix = described.stored[which]; matrix.data)
      described.storedMaps[which] = launcher.describeOutput({.rows = gemm.rows, .output = matrix});
  return described;
}

/// Leaves the counters to the caller. Each `doneValue` is what the stage adds to its own.
void describeStages(const fused::Launcher &launcher, std::span<const MultiGemmProduct> products,
                    std::span<const MultiGemmStage> stages, const TaskOrder &order, int sms,
                    fused::Stages &gemms) {
  for (size_t index = 0; index < products.size(); ++index)
    gemms.products[index] = describeProduct(launcher, products[index]);
  int tiles = 0;
  for (const MultiGemmStage &stage : stages) {
    const plan::StageTiles cut = plan::tilesOfStage(
        stage.rows.count, weightRowsOf(products[stage.product]), sms / 2, stage.isTail);
    tiles += static_cast<int>(cut.count());
    gemms.stages[gemms.stageCount] = {
        .endTile = tiles,
        .firstRow = static_cast<int>(stage.rows.begin),
        .endRow = static_cast<int>(stage.rows.end()),
        .rowTiles = static_cast<int>(cut.down),
        .product = static_cast<uint8_t>(stage.product),
        .waitCount = static_cast<uint8_t>(stage.waitCount),
        .width = static_cast<int16_t>(cut.width),
        .after = order.stages[gemms.stageCount],
        .doneValue = static_cast<uint32_t>(cut.count() * 2 * fused::mathWarps)};
    ++gemms.stageCount;
  }
}

} // namespace

MultiGemm::MultiGemm(plan::DType dtype)
    : launcher(dtype),
      kernel(fused::Launcher::load(dtype == plan::DType::F16 ? fused::f16MultiGemmKernel()
                                                             : fused::bf16MultiGemmKernel())) {}

void MultiGemm::launch(const MultiGemmCall &call, int sms, cudaStream_t stream,
                       const uint32_t *abortFlag) const {
  fused::MultiGemmParameters parameters{
      .gemms = {.tickets = call.tickets->address, .firstTicket = call.tickets->value},
      .abortFlag = abortFlag};
  fused::Stages &gemms = parameters.gemms;
  describeStages(launcher, call.products, call.stages, orderTasks(call.products, call.stages), sms,
                 gemms);
  for (int index = 0; index < gemms.stageCount; ++index) {
    CounterValue &done = *call.stages[index].done;
    gemms.stages[index].done = done.address;
    gemms.stages[index].doneValue = done.value += gemms.stages[index].doneValue;
  }
  std::ranges::copy(call.waits, parameters.waits);

  // Every pair draws once more, to learn that nothing is left.
  const int tiles = gemms.stages[gemms.stageCount - 1].endTile;
  const int pairs = std::min(sms / 2, tiles);
  call.tickets->value += tiles + pairs;
  fused::Launcher::launch(kernel, pairs, &parameters, stream);
}

DirectGemm::DirectGemm(plan::DType dtype)
    : launcher(dtype),
      kernel(fused::Launcher::load(dtype == plan::DType::F16 ? fused::f16DirectKernel()
                                                             : fused::bf16DirectKernel())) {}

void DirectGemm::launch(const DirectCall &call, const TaskOrder &order,
                        const exchange::Pulls &pulls, int sms, cudaStream_t stream) const {
  DirectBoard *const board = call.links.board;
  fused::DirectParameters parameters{.gemms = {.tickets = &board->tileTickets.value},
                                     .pulls = pulls};
  describeStages(launcher, call.products, call.stages, order, sms, parameters.gemms);
  for (int index = 0; index < parameters.gemms.stageCount; ++index) {
    fused::GemmStage &stage = parameters.gemms.stages[index];
    stage.done = &board->stagesDone[index].value;
    parameters.pulls.stageCounts[index] = stage.doneValue;
  }
  fused::Launcher::launch(kernel, sms / 2, &parameters, stream);
}

} // namespace tpo::runtime::cuda
