// Sum of partials + bias + residual, then the norm, with each byte read or written once.
#include "device/cuda/Context.h"
#include "device/cuda/InKernelWait.cuh"
#include "device/cuda/RowSums.cuh"
#include "kernels/reduce_add_norm/ReduceAddNorm.h"

namespace tpo::kernels {

using namespace runtime;
using namespace runtime::cuda;

namespace {

constexpr int maxThreads = 512;
/// While its norm is found, a row waits in shared memory if it fits, and else where the result
/// goes.
constexpr int64_t mostCachedBytes = 47 << 10;
constexpr int64_t mostCachedBytesBesideGemm = 16 << 10;

bool fitsInCache(const Arguments &args, Queue queue) {
  return args[reduceAddNorm.normed].columns * 2 <=
         (queue.isBesideGemm ? mostCachedBytesBesideGemm : mostCachedBytes);
}

template <int Capacity>
struct Parameters {
  Addends<Capacity> addends;
  const void *bias;
  Matrix residual;
  Matrix sum;
  const void *normWeight;
  const void *normBias;
  bool isCentered;
  float epsilon;
  float offset;
  Matrix normed;
  bool isCached;
  const int32_t *rowCount;
  int waitCount;
  const uint32_t *abortFlag;
  CounterValue waits[mostWaitsOfReduce];
};

template <typename P, int Capacity>
__device__ P sumAt(const Parameters<Capacity> &call, int64_t row, int column) {
  const P residual = call.residual.data ? P::load(call.residual, row, column) : P{};
  Floats<P::lanes> total = call.addends.template sumAt<P>(row, column);
  if (call.bias)
    total += P::load(call.bias, column);
  total += residual;
  return P::from(total);
}

/// One block a row. A thread reads back only what it wrote.
/// `IsLean` halves its registers, which slows it, so that twice the threads fit beside a fused
/// GEMM.
template <typename P, int Capacity, bool IsLean>
__global__ void __launch_bounds__(maxThreads, IsLean ? 2 : 1)
    reduceAddNormKernel(const __grid_constant__ Parameters<Capacity> call) {
  prefetchWeight(call.normWeight, call.normed.columns);
  awaitPreviousKernel();
  if (call.waitCount > 0) {
    if (static_cast<int>(threadIdx.x) < call.waitCount)
      spinUntil(call.waits[threadIdx.x], call.abortFlag);
    __syncthreads();
  }
  const int64_t row = blockIdx.x;
  // Even with no rows the kernel waits first, since the later steps of its lane rely on that.
  if (call.rowCount && row >= *call.rowCount)
    return;
  extern __shared__ uint4 rowCache[];
  const int columns = static_cast<int>(call.addends.matrices[0].columns);
  const int stride = blockDim.x * P::lanes;
  void *const waiting =
      IsLean && !call.isCached
          ? static_cast<void *>(static_cast<uint16_t *>(call.normed.data) + row * call.normed.pitch)
          : rowCache;

  float total = 0;
  float squares = 0;
  for (int column = threadIdx.x * P::lanes; column < columns; column += stride) {
    const P sum = sumAt<P>(call, row, column);
    if (call.sum.data)
      sum.store(call.sum, row, column);
    if (call.normWeight) {
      sum.store(waiting, column);
#pragma unroll
      for (int lane = 0; lane < P::lanes; ++lane) {
        total += sum[lane];
        squares += sum[lane] * sum[lane];
      }
    }
  }
  if (!call.normWeight)
    return;

  float mean = 0;
  if (call.isCentered) {
    mean = blockSum(total) / static_cast<float>(columns);
    // Taking the mean's square from `squares` would lose the variance of a row with a large mean.
    squares = 0;
    for (int column = threadIdx.x * P::lanes; column < columns; column += stride) {
      const P sum = P::load(waiting, column);
#pragma unroll
      for (int lane = 0; lane < P::lanes; ++lane)
        squares += (sum[lane] - mean) * (sum[lane] - mean);
    }
  }

  const float scale = rsqrtf(blockSum(squares) / static_cast<float>(columns) + call.epsilon);
  for (int column = threadIdx.x * P::lanes; column < columns; column += stride) {
    const P sum = P::load(waiting, column);
    const P weight = P::load(call.normWeight, column);
    const P bias = call.normBias ? P::load(call.normBias, column) : P{};
    P::from([&](int lane) {
      return (sum[lane] - mean) * scale * (call.offset + weight[lane]) + bias[lane];
    }).store(call.normed, row, column);
  }
}

/// Many rows fill the GPU with small blocks; a few rows need wide ones to have loads in flight.
int threadsFor(int64_t rows, Queue queue, int64_t packets) {
  const int64_t limit = queue.isBesideGemm ? maxThreads / 2
                        : rows >= 512      ? maxThreads / 4
                                           : maxThreads;
  return threadsForRow(packets, limit);
}

template <typename P, int Capacity, bool IsLean>
void launchWith(const Arguments &args, Queue queue) {
  const ReduceAddNorm &kernel = reduceAddNorm;
  Parameters<Capacity> parameters{.addends = Addends<Capacity>(args.partials),
                                  .bias = args[kernel.bias],
                                  .residual = args[kernel.residual],
                                  .sum = args[kernel.sum],
                                  .normWeight = args[kernel.norm],
                                  .normBias = args[kernel.normBias],
                                  .isCentered = args[kernel.isCentered],
                                  .epsilon = static_cast<float>(args[kernel.epsilon]),
                                  .offset = static_cast<float>(args[kernel.offset]),
                                  .normed = args[kernel.normed],
                                  .isCached = fitsInCache(args, queue),
                                  .rowCount = args.rowCount,
                                  .waitCount = static_cast<int>(args.waits.size()),
                                  .abortFlag = queue.abortFlag};
  std::copy(args.waits.begin(), args.waits.end(), parameters.waits);
  const int64_t packets = args.partials.front().columns / P::lanes;
  // Started early, a large launch's long blocks would crowd onto the SMs that come free first.
  const bool startsEarly = args.rows <= mostBlocksOfSmallLaunch && args.waits.empty();
  launchKernel<reduceAddNormKernel<P, Capacity, IsLean>>(
      args.rows, threadsFor(args.rows, queue, packets),
      args[kernel.norm] && parameters.isCached ? packets * sizeof(P) : 0, queue, parameters,
      startsEarly ? Start::Early : Start::InTurn);
}

} // namespace

Launcher ReduceAddNorm::prepare(Context &context, const Arguments & /*shapes*/) const {
  withEachPacket(context.dtype, []<typename P>(P) {
    loadKernel(reduceAddNormKernel<P, addendsPerRound, false>);
    loadKernel(reduceAddNormKernel<P, addendsPerRound, true>);
    loadKernel(reduceAddNormKernel<P, plan::maxRanks, true>);
  });
  return [this, &context](const Arguments &args) {
    const Queue queue = context.queue;
    const bool wide = isWide(args.partials) && isWide(args[residual]) && isWide(args[sum]) &&
                      isWide(args[normed]);
    withPacket(context.dtype, wide, [&]<typename P>(P) {
      if (args.partials.size() > addendsPerRound)
        launchWith<P, plan::maxRanks, true>(args, queue);
      else if (queue.isBesideGemm || !fitsInCache(args, queue))
        launchWith<P, addendsPerRound, true>(args, queue);
      else
        launchWith<P, addendsPerRound, false>(args, queue);
    });
  };
}

} // namespace tpo::kernels
