// Moves rows between token order and block order.
#include "cuda/Packet.cuh"
#include "cuda/RowKernels.h"
#include "cuda/RowMap.cuh"

namespace tpo::runtime::cuda {
namespace {

struct CopyParameters {
  RowMap map;
  RowTiling tiling;
  Matrix input;
  Matrix output;
};

template <typename P>
__global__ void __launch_bounds__(RowTiling::threads)
    copyKernel(const __grid_constant__ CopyParameters call) {
  awaitPreviousKernel();
  call.tiling.forEach([&](int row, int packet) {
    const RowMap::Place place = call.map[row];
    P::load(call.input, place.inputRow, packet * P::lanes)
        .store(call.output, place.outputRow, packet * P::lanes);
  });
}

} // namespace

void launchCopy(const CopyCall &call, Queue queue) {
  // A copy only needs the element's size.
  withPacket(plan::DType::BF16, isWide(call.input) && isWide(call.output), [&]<typename P>(P) {
    forEachRowMap(call.runs, [&](const RowMap &map) {
      const RowTiling tiling(map.rows, call.input.columns / P::lanes);
      launchKernel<copyKernel<P>>(tiling.blocks(), RowTiling::threads, 0, queue,
                                  CopyParameters{map, tiling, call.input, call.output});
    });
  });
}

void loadCopyKernels() {
  for (const bool wide : {false, true})
    withPacket(plan::DType::BF16, wide, []<typename P>(P) { loadKernel(copyKernel<P>); });
}

} // namespace tpo::runtime::cuda
