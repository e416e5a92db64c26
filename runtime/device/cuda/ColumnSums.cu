// Sums down columns: of partials, of a bias's gradient, and of the ranks' gradients.
#include "device/cuda/ColumnSums.h"
#include "device/cuda/Packet.cuh"

#include <utility>

namespace tpo::runtime::cuda {
namespace {

/// In a block, each warp takes every `Warps`th row of the same columns. Returns the sum over the
/// warps, to the first one.
template <int Warps, int Lanes>
__device__ Floats<Lanes> sumOverWarps(Floats<Lanes> sum) {
  __shared__ float sums[Warps][Lanes][warpLanes];
  const unsigned thread = threadIdx.x % warpLanes;
#pragma unroll
  for (int lane = 0; lane < Lanes; ++lane)
    sums[threadIdx.x / warpLanes][lane][thread] = sum[lane];
  __syncthreads();
  if (threadIdx.x < warpLanes)
    for (int warp = 1; warp < Warps; ++warp)
#pragma unroll
      for (int lane = 0; lane < Lanes; ++lane)
        sum[lane] += sums[warp][lane][thread];
  return sum;
}

constexpr int partialWarps = 32;
constexpr int loadsInFlight = 16;

struct PartialParameters {
  ColumnSum sums[plan::Heads::maxSections];
  int columns;
  int tileColumns;
  int tiles;
};

/// With these few registers, two blocks fit on a Hopper SM.
__global__ void __maxnreg__(32) addPartialsKernel(const __grid_constant__ PartialParameters call) {
  awaitPreviousKernel();
  const ColumnSum &target = call.sums[blockIdx.x / call.tiles];
  const int column = blockIdx.x % call.tiles * call.tileColumns + threadIdx.x % call.tileColumns;
  const int rows = column < call.columns ? static_cast<int>(target.count) : 0;
  const int stride = blockDim.x / call.tileColumns;
  Floats<1> sum;
  for (int first = threadIdx.x / call.tileColumns; first < rows; first += loadsInFlight * stride) {
    float values[loadsInFlight] = {};
#pragma unroll
    for (int index = 0; index < loadsInFlight; ++index)
      if (const int row = first + index * stride; row < rows)
        values[index] = target.partials[row * call.columns + column];
#pragma unroll
    for (const float value : values)
      sum[0] += value;
  }
  for (int distance = warpLanes / 2; distance >= call.tileColumns; distance /= 2)
    sum[0] += __shfl_xor_sync(~0U, sum[0], distance);
  sum = sumOverWarps<partialWarps>(sum);
  if (static_cast<int>(threadIdx.x) < call.tileColumns && column < call.columns)
    target.gradient[column] += sum[0];
}

constexpr int biasWarps = 8;

struct BiasParameters {
  Matrix outputGrad;
  int rows;
  int tiles;
  float *partials;
};

template <typename P>
__global__ void __launch_bounds__(biasWarps *warpLanes)
    biasGradKernel(const __grid_constant__ BiasParameters call) {
  awaitPreviousKernel();
  const int64_t columns = call.outputGrad.columns;
  const int partial = blockIdx.x / call.tiles;
  const int stride = gridDim.x / call.tiles * biasWarps;
  const int column = (blockIdx.x % call.tiles * warpLanes + threadIdx.x % warpLanes) * P::lanes;
  const int rows = column < columns ? call.rows : 0;
  Floats<P::lanes> sum;
#pragma unroll 4
  for (int row = partial * biasWarps + threadIdx.x / warpLanes; row < rows; row += stride)
    sum += P::load(call.outputGrad, row, column);
  sum = sumOverWarps<biasWarps>(sum);
  if (threadIdx.x < warpLanes && column < columns)
    *reinterpret_cast<Floats<P::lanes> *>(call.partials + partial * columns + column) = sum;
}

constexpr int sumThreads = 256;

struct SumParameters {
  const float *addends[plan::maxRanks];
  int addendCount;
  float *output;
  int64_t count;
};

__global__ void __launch_bounds__(sumThreads)
    sumFloatsKernel(const __grid_constant__ SumParameters call) {
  awaitPreviousKernel();
  const int64_t index = int64_t{blockIdx.x} * sumThreads + threadIdx.x;
  if (index >= call.count)
    return;
  float sum = call.addends[0][index];
#pragma unroll 4
  for (int addend = 1; addend < call.addendCount; ++addend)
    sum += call.addends[addend][index];
  call.output[index] = sum;
}

} // namespace

void launchColumnSums(std::span<const ColumnSum> sums, int64_t columns, Queue queue) {
  // A narrow sum needs narrow tiles to reach many SMs.
  const int tileColumns = columns < 1024 ? warpLanes / 4 : warpLanes;
  PartialParameters parameters{.columns = static_cast<int>(columns),
                               .tileColumns = tileColumns,
                               .tiles = static_cast<int>(ceilDiv(columns, tileColumns))};
  int64_t count = 0;
  const auto launch = [&] {
    if (count > 0)
      launchKernel<addPartialsKernel>(std::exchange(count, 0) * parameters.tiles,
                                      partialWarps * warpLanes, 0, queue, parameters);
  };
  for (const ColumnSum &sum : sums) {
    if (std::any_of(parameters.sums, parameters.sums + count,
                    [&](const ColumnSum &other) { return other.gradient == sum.gradient; }))
      launch();
    if (sum.gradient)
      parameters.sums[count++] = sum;
  }
  launch();
}

void launchBiasGrad(plan::DType dtype, const BiasGradCall &call, float *partials, Queue queue) {
  const int64_t columns = call.outputGrad.columns;
  withPacket(dtype, isWide(call.outputGrad), [&]<typename P>(P) {
    constexpr int64_t blocksThatFillGpu = 1024;
    const int64_t tiles = ceilDiv(columns / P::lanes, warpLanes);
    const int64_t count =
        std::min({ceilDiv(call.rows, 4 * biasWarps), plan::partialFloats / columns,
                  std::max<int64_t>(blocksThatFillGpu / tiles, 1)});
    launchKernel<biasGradKernel<P>>(count * tiles, biasWarps * warpLanes, 0, queue,
                                    BiasParameters{call.outputGrad, static_cast<int>(call.rows),
                                                   static_cast<int>(tiles), partials});
    const ColumnSum sum{partials, count, call.biasGrad};
    launchColumnSums({&sum, 1}, columns, queue);
  });
}

void launchSumFloats(std::span<const float *const> addends, float *output, int64_t count,
                     Queue queue) {
  SumParameters parameters{{}, static_cast<int>(addends.size()), output, count};
  std::copy(addends.begin(), addends.end(), parameters.addends);
  launchKernel<sumFloatsKernel>(ceilDiv(count, sumThreads), sumThreads, 0, queue, parameters);
}

void loadColumnSumKernel() { loadKernel(addPartialsKernel); }

void loadBiasGradKernels(plan::DType dtype, int64_t columns) {
  requireAtMost(columns, plan::partialFloats, "a bias's gradient");
  withEachPacket(dtype, []<typename P>(P) { loadKernel(biasGradKernel<P>); });
  loadColumnSumKernel();
}

void loadSumFloatsKernel() { loadKernel(sumFloatsKernel); }

} // namespace tpo::runtime::cuda
