#include "device/cuda/fused/MultiGemm.h"

#include "device/cuda/fused/MultiGemmParameters.h"

namespace tpo::runtime::cuda {
namespace {

int64_t weightRowsOf(const MultiGemmProduct &product) {
  return product.gemm.output.columns * (product.activation && !product.differentiates() ? 2 : 1);
}

/// Fills in a kernel's products and stages, but for the counters. Each `doneValue` is what the
/// stage adds to its own.
class StageWriter {
public:
  StageWriter(const fused::Launcher &launcher, std::span<const MultiGemmProduct> products,
              std::span<const AdapterCall> adapters, fused::Stages &gemms)
      : launcher(launcher), products(products), adapters(adapters), gemms(gemms) {
    for (size_t index = 0; index < products.size(); ++index)
      describe(index);
  }

  /// Returns the kernel's stages for it, which share a counter. The last counts for all.
  std::span<fused::GemmStage> add(const MultiGemmStage &stage, Prerequisites after, int sms) {
    const int first = gemms.stageCount;
    plan::StageTiles low{0, 0};
    if (const AdapterCall *adapter = adapterOf(stage.product)) {
      // The narrowest tiles, which end soonest.
      low = plan::tilesOfStage(stage.rows.count, adapter->low.columns, /*pairs=*/INT32_MAX,
                               adapter->low.columns <= plan::slimStageTile);
      append(stage, after, lowOf(stage.product), low);
    }
    fused::GemmStage &last =
        append(stage, after, stage.product,
               plan::tilesOfStage(stage.rows.count, weightRowsOf(products[stage.product]), sms / 2,
                                  stage.isTail));
    last.lowValue = countOf(low);
    last.doneValue += last.lowValue;
    return std::span(gemms.stages).subspan(first, gemms.stageCount - first);
  }

private:
  static size_t lowOf(size_t product) { return plan::maxMultiGemmProducts + product; }
  static uint32_t countOf(const plan::StageTiles &tiles) {
    return static_cast<uint32_t>(tiles.count() * 2 * fused::mathWarps);
  }

  [[nodiscard]] const AdapterCall *adapterOf(size_t product) const {
    return adapters.empty() || adapters[product].partCount == 0 ? nullptr : &adapters[product];
  }

  fused::GemmStage &append(const MultiGemmStage &stage, Prerequisites after, size_t product,
                           const plan::StageTiles &cut) {
    tiles += static_cast<int>(cut.count());
    return gemms.stages[gemms.stageCount++] = {.endTile = tiles,
                                               .firstRow = static_cast<int>(stage.rows.begin),
                                               .endRow = static_cast<int>(stage.rows.end()),
                                               .rowTiles = static_cast<int>(cut.down),
                                               .product = static_cast<uint8_t>(product),
                                               .waitCount = static_cast<uint8_t>(stage.waitCount),
                                               .width = static_cast<int16_t>(cut.width),
                                               .after = after,
                                               .doneValue = countOf(cut)};
  }

  uint8_t addMap(const CUtensorMap &map) {
    gemms.maps[mapCount] = map;
    return mapCount++;
  }

  /// `depth` and `columns` say where the weight lies. A product's terms are added in a row.
  void addTerm(fused::Product &product, uint8_t input, const void *weight, plan::Range depth,
               plan::Range columns) {
    const GemmCall call{.input = {nullptr, depth.count},
                        .weight = weight,
                        .transposesWeight = product.transposesWeight};
    const auto steps = static_cast<int>(ceilDiv(depth.count, fused::stepDepth));
    if (product.endTerm == 0)
      product.firstTerm = termCount;
    gemms.terms[termCount++] = {
        input, addMap(launcher.describeWeight(call, columns.count, fused::weightBoxRows)), steps,
        static_cast<int>(depth.begin), static_cast<int>(columns.begin)};
    product.endTerm = termCount;
    product.depthSteps += steps;
  }

  void addStores(fused::Product &product, int64_t rows) {
    for (int which = 0; which < fused::StoredCount; ++which)
      if (const Matrix &matrix = product.stored[which]; matrix.data)
        product.storedMaps[which] =
            addMap(launcher.describeOutput({.rows = rows, .output = matrix}));
  }

  void describe(size_t index) {
    const MultiGemmProduct &product = products[index];
    const GemmCall &gemm = product.gemm;
    fused::Product &described =
        gemms.products[index] = {.stored = {gemm.output, product.halves[0], product.halves[1]},
                                 .bias = gemm.bias,
                                 .outputColumns = static_cast<int>(gemm.output.columns),
                                 .activates = product.activation && !product.differentiates(),
                                 .function = product.activation.value_or(plan::Activation::Silu),
                                 .transposesWeight = gemm.transposesWeight};
    if (product.differentiates()) {
      std::ranges::copy(product.halves, described.halves);
      described.stored[fused::Gate] = {};
      described.stored[fused::Multiplier] = product.multiplierGrad;
    }
    addStores(described, gemm.rows);
    const uint8_t input = addMap(launcher.describeInput(gemm));
    addTerm(described, input, gemm.weight, {0, gemm.input.columns}, {0, weightRowsOf(product)});
    if (const AdapterCall *adapter = adapterOf(index))
      describeAdapter(index, *adapter, input);
  }

  /// The adapter's second half is more depth for the GEMM. It comes last, by when the first half,
  /// which starts with the GEMM, has ended.
  void describeAdapter(size_t index, const AdapterCall &adapter, uint8_t input) {
    const GemmCall &gemm = products[index].gemm;
    const auto parts = std::span(adapter.parts).first(adapter.partCount);
    const plan::Range allRanks{0, adapter.low.columns};
    fused::Product &whole = gemms.products[index];
    // A pair that stopped any earlier in a tile might not have announced its own first half.
    whole.waitingTerm = whole.depthSteps > fused::announcingStep ? whole.endTerm : whole.firstTerm;
    const uint8_t low = addMap(launcher.describeInput({.rows = gemm.rows, .input = adapter.low}));
    if (gemm.transposesWeight)
      addTerm(whole, low, adapter.down, allRanks, {0, gemm.output.columns});
    else
      for (const AdapterCall::Part &part : parts)
        addTerm(whole, low, part.up, part.ranks, part.columns);

    fused::Product &first =
        gemms.products[lowOf(index)] = {.stored = {adapter.low},
                                        .outputColumns = static_cast<int>(allRanks.count),
                                        .scale = adapter.scale,
                                        .transposesWeight = gemm.transposesWeight};
    addStores(first, gemm.rows);
    if (gemm.transposesWeight)
      for (const AdapterCall::Part &part : parts)
        addTerm(first, input, part.up, part.columns, part.ranks);
    else
      addTerm(first, input, adapter.down, {0, gemm.input.columns}, allRanks);
  }

  const fused::Launcher &launcher;
  std::span<const MultiGemmProduct> products;
  std::span<const AdapterCall> adapters;
  fused::Stages &gemms;
  uint8_t mapCount = 0;
  uint8_t termCount = 0;
  int tiles = 0;
};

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
  StageWriter writer(launcher, call.products, {}, gemms);
  const TaskOrder order = orderTasks(call.products, call.stages);
  for (size_t index = 0; index < call.stages.size(); ++index) {
    fused::GemmStage &stage = writer.add(call.stages[index], order.stages[index], sms).back();
    CounterValue &done = *call.stages[index].done;
    stage.done = done.address;
    stage.doneValue = done.value += stage.doneValue;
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
  StageWriter writer(launcher, call.products, call.adapters, parameters.gemms);
  for (size_t index = 0; index < call.stages.size(); ++index)
    for (fused::GemmStage &stage : writer.add(call.stages[index], order.stages[index], sms)) {
      stage.done = &board->stagesDone[index].value;
      parameters.pulls.stageCounts[index] = stage.doneValue;
    }
  fused::Launcher::launch(kernel, sms / 2, &parameters, stream);
}

} // namespace tpo::runtime::cuda
