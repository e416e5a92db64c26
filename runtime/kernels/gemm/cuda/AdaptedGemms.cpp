#include "kernels/gemm/cuda/AdaptedGemms.h"

#include "device/cuda/Queue.h"
#include "plan/fusion/Fusion.h"

namespace tpo::runtime::cuda {

AdaptedGemms::AdaptedGemms(plan::DType dtype)
    : kernel(dtype), board(allocate(sizeof(DirectBoard))) {
  const Stream stream = createStream();
  check(cudaMemsetAsync(board.get(), 0, sizeof(DirectBoard), stream.get()), "clear memory");
  check(cudaStreamSynchronize(stream.get()), "clear memory");
}

bool AdaptedGemms::takes(const GemmCall &call, const AdapterCall &adapter) {
  const auto isWhole = [](const AdapterCall::Part &part) {
    return isWide(part.up) && part.columns.count % plan::fusedColumnGrain == 0 &&
           part.ranks.count % plan::fusedColumnGrain == 0;
  };
  return call.rows >= plan::fewestRowsOfAdaptedKernel && isWide(call.input) &&
         isWide(call.output) && isWide(call.weight) && isWide(adapter.low) &&
         isWide(adapter.down) && std::ranges::all_of(adapter.parts, isWhole);
}

void AdaptedGemms::launch(const GemmCall &call, const AdapterCall &adapter, int sms,
                          cudaStream_t stream) const {
  // The rows beyond whole waves of wide tiles are a stage of their own, which may take narrow ones.
  const int pairs = std::max((sms == 0 ? allSms : sms) / 2, 1);
  const int64_t across = ceilDiv(call.output.columns, plan::wideStageTile);
  const int64_t waves = ceilDiv(call.rows, plan::fusedTileRows) * across / pairs;
  const int64_t first = std::min(waves * pairs / across * plan::fusedTileRows, call.rows);
  std::array<MultiGemmStage, 2> stages;
  size_t count = 0;
  for (const plan::Range rows : {plan::Range{0, first}, plan::Range{first, call.rows - first}})
    if (rows.count > 0)
      stages[count++].rows = rows;

  const MultiGemmProduct product{call};
  const PeerLinks links{.ranks = 1, .board = reinterpret_cast<DirectBoard *>(board.get())};
  kernel.launch({.links = links,
                 .products = {&product, 1},
                 .adapters = {&adapter, 1},
                 .stages = std::span(stages).first(count)},
                {}, {.links = links, .startsNext = true}, 2 * pairs, stream);
}

} // namespace tpo::runtime::cuda
