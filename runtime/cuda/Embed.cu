// Looks up rows of a table, and adds gradients to them.
#include "cuda/Packet.cuh"
#include "cuda/RowKernels.h"
#include "cuda/RowMap.cuh"
#include "cuda/Vocabulary.cuh"

namespace tpo::runtime::cuda {
namespace {

/// Which row of the table a token takes.
struct Lookup {
  Lookup(const int32_t *ids, const int32_t *positions, const Vocabulary &vocabulary)
      : indices(ids ? ids : positions), isByPosition(!ids), vocabulary(vocabulary) {}

  __device__ int64_t idOf(int token) const {
    const int64_t index = indices[token];
    // The rows that pad a replayed graph may run past the table, and must stay finite.
    return isByPosition && index >= vocabulary.size ? vocabulary.size - 1 : index;
  }

  const int32_t *indices;
  bool isByPosition;
  Vocabulary vocabulary;
};

struct EmbedParameters {
  RowMap map;
  RowTiling tiling;
  Lookup lookup;
  const void *table;
  Matrix output;
};

template <typename P>
__global__ void __launch_bounds__(RowTiling::threads)
    embedKernel(const __grid_constant__ EmbedParameters call) {
  awaitPreviousKernel();
  call.tiling.forEach([&](int row, int packet) {
    const RowMap::Place place = call.map[row];
    const int64_t id = call.lookup.idOf(place.token);
    const int tableRow = localIndex(call.lookup.vocabulary, id);
    const float filler = isBelow(id, call.lookup.vocabulary.size) ? 0 : NAN;
    const int column = packet * P::lanes;
    const P values = tableRow >= 0 ? P::load(call.table, tableRow * call.output.columns + column)
                                   : P::from([&](int) { return filler; });
    values.store(call.output, place.outputRow, column);
  });
}

constexpr int gradThreads = 128;
/// Row r of the table belongs to owner r mod `owners`.
constexpr int owners = 256;

struct GradParameters {
  RowMap map;
  Lookup lookup;
  Matrix outputGrad;
  float *tableGrad;
};

/// Each warp stands for one owner in a few columns. It goes through all tokens in order and takes
/// its own, so no two threads add to one element, and nothing has to be sorted.
template <typename P>
__global__ void __launch_bounds__(gradThreads)
    embedGradKernel(const __grid_constant__ GradParameters call) {
  awaitPreviousKernel();
  const int warp = (blockIdx.x * gradThreads + threadIdx.x) / warpLanes;
  const int thread = threadIdx.x % warpLanes;
  const int64_t columns = call.outputGrad.columns;
  const int column = (warp / owners * warpLanes + thread) * P::lanes;

  // A frequent token's sum stays in registers until its owner meets another.
  Floats<P::lanes> sum;
  int summedRow = -1;
  const auto flush = [&] {
    if (summedRow >= 0)
      *reinterpret_cast<Floats<P::lanes> *>(call.tableGrad + summedRow * columns + column) += sum;
  };

  for (int first = 0; first < call.map.rows; first += warpLanes) {
    const RowMap::Place place = call.map[min(first + thread, call.map.rows - 1)];
    const int tableRow = localIndex(call.lookup.vocabulary, call.lookup.idOf(place.token));
    const bool isOwn =
        first + thread < call.map.rows && tableRow >= 0 && tableRow % owners == warp % owners;
    for (unsigned own = __ballot_sync(~0U, isOwn); own != 0; own &= own - 1) {
      const int nextRow = __shfl_sync(~0U, tableRow, __ffs(own) - 1);
      const int gradRow = __shfl_sync(~0U, place.inputRow, __ffs(own) - 1);
      if (column >= columns)
        continue;
      const P grad = P::load(call.outputGrad, gradRow, column);
      if (nextRow != summedRow) {
        flush();
        sum = {};
        summedRow = nextRow;
      }
      sum += grad;
    }
  }
  flush();
}

} // namespace

void launchEmbed(plan::DType dtype, const EmbedCall &call, const int32_t *positions, Queue queue) {
  withPacket(dtype, isWide(call.output), [&]<typename P>(P) {
    forEachRowMap(call.runs, [&](const RowMap &map) {
      const RowTiling tiling(map.rows, call.output.columns / P::lanes);
      launchKernel<embedKernel<P>>(
          tiling.blocks(), RowTiling::threads, 0, queue,
          EmbedParameters{
              map, tiling, {call.ids, positions, call.vocabulary}, call.table, call.output});
    });
  });
}

void launchEmbedGrad(plan::DType dtype, const EmbedGradCall &call, const int32_t *positions,
                     Queue queue) {
  withPacket(dtype, isWide(call.outputGrad) && isWide(call.tableGrad), [&]<typename P>(P) {
    const int64_t warps = ceilDiv(call.outputGrad.columns / P::lanes, warpLanes) * owners;
    forEachRowMap(call.runs, [&](const RowMap &map) {
      launchKernel<embedGradKernel<P>>(
          warps * warpLanes / gradThreads, gradThreads, 0, queue,
          GradParameters{
              map, {call.ids, positions, call.vocabulary}, call.outputGrad, call.tableGrad});
    });
  });
}

void loadEmbedKernels(plan::DType dtype) {
  withEachPacket(dtype, []<typename P>(P) { loadKernel(embedKernel<P>); });
}

void loadEmbedGradKernels(plan::DType dtype) {
  withEachPacket(dtype, []<typename P>(P) { loadKernel(embedGradKernel<P>); });
}

} // namespace tpo::runtime::cuda
