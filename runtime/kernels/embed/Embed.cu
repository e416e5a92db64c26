// Looks up rows of a table, and adds gradients to them.
#include "device/cuda/Context.h"
#include "device/cuda/Packet.cuh"
#include "device/cuda/RowMap.cuh"
#include "device/cuda/Vocabulary.cuh"
#include "kernels/embed/Embed.h"

namespace tpo::kernels {

using namespace runtime;
using namespace runtime::cuda;

namespace {

/// Which row of the table a token takes.
struct Lookup {
  Lookup(const int32_t *ids, const int32_t *positions, const Share &vocabulary)
      : indices(ids ? ids : positions), isByPosition(!ids), vocabulary(vocabulary) {}

  __device__ int64_t idOf(int token) const {
    const int64_t index = indices[token];
    // The rows that pad a replayed graph may run past the table, and must stay finite.
    return isByPosition && index >= vocabulary.size ? vocabulary.size - 1 : index;
  }

  const int32_t *indices;
  bool isByPosition;
  Share vocabulary;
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
constexpr int owners = 128;

struct GradParameters {
  RowMap map;
  Lookup lookup;
  Matrix outputGrad;
  /// f32, or for `roundedGradKernel` of the plan's type.
  void *tableGrad;
  int64_t padding;
};

/// A token whose row of the table a warp owns.
struct Match {
  int tableRow;
  int gradRow;
};
/// A warp looks at this many tokens a thread, and loads this many matches, at a time.
constexpr int loadsInFlight = 8;
constexpr int tokensPerScan = loadsInFlight * warpLanes;

/// Lists, in order, the warp's matches among the rows from `first` on. Returns how many there are.
__device__ int scan(const GradParameters &call, int owner, int first, Match *matches) {
  const int thread = threadIdx.x % warpLanes;
  Match found[loadsInFlight];
#pragma unroll
  for (int index = 0; index < loadsInFlight; ++index) {
    const int row = first + index * warpLanes + thread;
    const RowMap::Place place = call.map[min(row, call.map.rows - 1)];
    const int64_t id = call.lookup.idOf(place.token);
    const int tableRow = localIndex(call.lookup.vocabulary, id);
    found[index] = {row < call.map.rows && id != call.padding ? tableRow : -1, place.inputRow};
  }
  int count = 0;
  __syncwarp();
#pragma unroll
  for (const Match &match : found) {
    const bool isOwn = match.tableRow >= 0 && match.tableRow % owners == owner;
    const unsigned own = __ballot_sync(~0U, isOwn);
    if (isOwn)
      matches[count + __popc(own & ((1U << thread) - 1))] = match;
    count += __popc(own);
  }
  __syncwarp();
  return count;
}

/// Each warp stands for one owner in a few columns. It goes through all tokens in order and takes
/// its own, so no two threads add to one element, and nothing has to be sorted.
template <typename P>
__global__ void __launch_bounds__(gradThreads)
    embedGradKernel(const __grid_constant__ GradParameters call) {
  awaitPreviousKernel();
  __shared__ Match lists[gradThreads / warpLanes][tokensPerScan];
  Match *const matches = lists[threadIdx.x / warpLanes];
  const int warp = (blockIdx.x * gradThreads + threadIdx.x) / warpLanes;
  const int64_t columns = call.outputGrad.columns;
  const int column = (warp / owners * warpLanes + threadIdx.x % warpLanes) * P::lanes;

  // A frequent token's sum stays in registers until its owner meets another.
  Floats<P::lanes> sum;
  int summedRow = -1;
  const auto flush = [&] {
    if (summedRow >= 0)
      *reinterpret_cast<Floats<P::lanes> *>(static_cast<float *>(call.tableGrad) +
                                            summedRow * columns + column) += sum;
  };

  for (int row = 0; row < call.map.rows; row += tokensPerScan) {
    const int count = scan(call, warp % owners, row, matches);
    for (int first = 0; first < count && column < columns; first += loadsInFlight) {
      P grads[loadsInFlight];
#pragma unroll
      for (int index = 0; index < loadsInFlight; ++index)
        grads[index] =
            P::load(call.outputGrad, matches[min(first + index, count - 1)].gradRow, column);
#pragma unroll
      for (int index = 0; index < loadsInFlight && first + index < count; ++index) {
        if (const int tableRow = matches[first + index].tableRow; tableRow != summedRow) {
          flush();
          sum = {};
          summedRow = tableRow;
        }
        sum += grads[index];
      }
    }
  }
  flush();
}

constexpr int roundedThreads = 512;

/// One block a token. The first token of each id sums all of that id's rows, in order, so that the
/// table's row is rounded only once.
template <typename P>
__global__ void __launch_bounds__(roundedThreads)
    roundedGradKernel(const __grid_constant__ GradParameters call) {
  awaitPreviousKernel();
  __shared__ unsigned matches[roundedThreads / warpLanes];
  const int own = blockIdx.x;
  const int64_t id = call.lookup.idOf(call.map[own].token);
  const int tableRow = localIndex(call.lookup.vocabulary, id);
  if (tableRow < 0 || id == call.padding)
    return;
  const auto isMatch = [&](int row) { return call.lookup.idOf(call.map[row].token) == id; };
  bool isRepeated = false;
  for (int row = threadIdx.x; row < own && !isRepeated; row += roundedThreads)
    isRepeated = isMatch(row);
  if (__syncthreads_or(isRepeated))
    return;

  const int64_t columns = call.outputGrad.columns;
  for (int round = 0; round < columns; round += roundedThreads * P::lanes) {
    const int column = round + threadIdx.x * P::lanes;
    const bool isInside = column < columns;
    Floats<P::lanes> sum;
    if (isInside)
      sum += P::load(call.tableGrad, tableRow * columns + column);
    for (int first = own; first < call.map.rows; first += roundedThreads) {
      const int row = first + threadIdx.x;
      const unsigned found = __ballot_sync(~0U, row < call.map.rows && isMatch(row));
      if (threadIdx.x % warpLanes == 0)
        matches[threadIdx.x / warpLanes] = found;
      if (!__syncthreads_or(found != 0))
        continue;
      for (int warp = 0; isInside && warp < roundedThreads / warpLanes; ++warp)
        for (unsigned left = matches[warp]; left != 0; left &= left - 1) {
          const int match = first + warp * warpLanes + __ffs(left) - 1;
          sum += P::load(call.outputGrad, call.map[match].inputRow, column);
        }
      __syncthreads();
    }
    if (isInside)
      P::from(sum).store(call.tableGrad, tableRow * columns + column);
  }
}

} // namespace

Launcher Embed::prepare(Context &context, const Arguments &shapes) const {
  withEachPacket(context.dtype, []<typename P>(P) { loadKernel(embedKernel<P>); });
  const int32_t *positions = shapes.has(ids) ? nullptr : context.needSequences().positions();
  return [this, &context, positions](const Arguments &args) {
    const Lookup lookup(args.data<int32_t>(ids), positions, args.at(table).share);
    withPacket(context.dtype, isWide(args[output]), [&]<typename P>(P) {
      forEachRowMap(args.runs, [&](const RowMap &map) {
        const RowTiling tiling(map.rows, args[output].columns / P::lanes);
        launchKernel<embedKernel<P>>(
            tiling.blocks(), RowTiling::threads, 0, context.queue,
            EmbedParameters{map, tiling, lookup, args[table], args[output]});
      });
    });
  };
}

Launcher EmbedGrad::prepare(Context &context, const Arguments &shapes) const {
  withEachPacket(context.dtype, []<typename P>(P) {
    loadKernel(embedGradKernel<P>);
    loadKernel(roundedGradKernel<P>);
  });
  const int32_t *positions = shapes.has(ids) ? nullptr : context.needSequences().positions();
  return [this, &context, positions](const Arguments &args) {
    const Lookup lookup(args.data<int32_t>(ids), positions, args.at(table).share);
    void *const rounded = args.at(table).roundedGradient;
    void *const gradient = rounded ? rounded : args.at(table).gradient;
    withPacket(context.dtype, isWide(args[outputGrad]) && isWide(gradient), [&]<typename P>(P) {
      const int64_t warps = ceilDiv(args[outputGrad].columns / P::lanes, warpLanes) * owners;
      forEachRowMap(args.runs, [&](const RowMap &map) {
        const GradParameters call{map, lookup, args[outputGrad], gradient, args[padding]};
        if (rounded)
          launchKernel<roundedGradKernel<P>>(map.rows, roundedThreads, 0, context.queue, call);
        else
          launchKernel<embedGradKernel<P>>(warps * warpLanes / gradThreads, gradThreads, 0,
                                           context.queue, call);
      });
    });
  };
}

} // namespace tpo::kernels
