// Sums down columns: of partials, and of the ranks' gradients.
#include "device/cuda/ColumnSums.h"
#include "device/cuda/RowSums.cuh"

#include <utility>

namespace tpo::runtime::cuda {
namespace {

constexpr int partialWarps = 32;
constexpr int loadsInFlight = 16;

struct PartialParameters {
  ColumnSum sums[mostColumnSums];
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

void launchSumFloats(std::span<const float *const> addends, float *output, int64_t count,
                     Queue queue) {
  SumParameters parameters{{}, static_cast<int>(addends.size()), output, count};
  std::copy(addends.begin(), addends.end(), parameters.addends);
  launchKernel<sumFloatsKernel>(ceilDiv(count, sumThreads), sumThreads, 0, queue, parameters);
}

void loadColumnSumKernel() { loadKernel(addPartialsKernel); }

void loadSumFloatsKernel() { loadKernel(sumFloatsKernel); }

} // namespace tpo::runtime::cuda
