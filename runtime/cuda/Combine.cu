// Sum of partials + bias + residual, then the norm, with each byte read or written once.
#include "cuda/Packet.cuh"
#include "cuda/RowKernels.h"

namespace tpo::runtime::cuda {
namespace {

/// This many loads are in flight before the first add.
constexpr int addendsPerRound = 8;
constexpr int maxThreads = 512;

template <int Capacity>
struct Parameters {
  Matrix addends[Capacity];
  int addendCount;
  const void *bias;
  Matrix residual;
  Matrix sum;
  const void *normWeight;
  float epsilon;
  Matrix normed;
};

/// The same order on every run, and the result in every thread.
__device__ float blockSum(float value) {
  __shared__ float warpSums[maxThreads / warpLanes];
  for (int distance = warpLanes / 2; distance > 0; distance /= 2)
    value += __shfl_xor_sync(~0U, value, distance);
  if (threadIdx.x % warpLanes == 0)
    warpSums[threadIdx.x / warpLanes] = value;
  __syncthreads();
  float total = 0;
  for (unsigned warp = 0; warp < blockDim.x / warpLanes; ++warp)
    total += warpSums[warp];
  return total;
}

template <typename P, int Capacity>
__device__ P sumAt(const Parameters<Capacity> &call, int64_t row, int column) {
  float total[P::lanes] = {};
  const auto add = [&](const P &packet) {
#pragma unroll
    for (int lane = 0; lane < P::lanes; ++lane)
      total[lane] += packet[lane];
  };

  P residual{};
  if (call.residual.data)
    residual = P::load(call.residual, row, column);
  for (int first = 0; first < Capacity && first < call.addendCount; first += addendsPerRound) {
    P packets[addendsPerRound] = {};
#pragma unroll
    for (int index = 0; index < addendsPerRound; ++index)
      if (first + index < call.addendCount)
        packets[index] = P::load(call.addends[first + index], row, column);
#pragma unroll
    for (int index = 0; index < addendsPerRound; ++index)
      add(packets[index]);
  }
  if (call.bias)
    add(P::load(call.bias, column));
  add(residual);

  P sum;
#pragma unroll
  for (int lane = 0; lane < P::lanes; ++lane)
    sum.set(lane, total[lane]);
  return sum;
}

/// One block a row. A thread reads back only the shared memory that it wrote.
/// `IsLean` halves its registers, which slows it, so that twice the threads fit beside a fused
/// GEMM.
template <typename P, int Capacity, bool IsLean>
__global__ void __launch_bounds__(maxThreads, IsLean ? 2 : 1)
    combineKernel(const __grid_constant__ Parameters<Capacity> call) {
  awaitPreviousKernel();
  extern __shared__ uint4 rowCache[];
  const int64_t row = blockIdx.x;
  const int columns = static_cast<int>(call.addends[0].columns);
  const int stride = blockDim.x * P::lanes;

  float squares = 0;
  for (int column = threadIdx.x * P::lanes; column < columns; column += stride) {
    const P sum = sumAt<P>(call, row, column);
    if (call.sum.data)
      sum.store(call.sum, row, column);
    if (call.normWeight) {
      sum.store(rowCache, column);
#pragma unroll
      for (int lane = 0; lane < P::lanes; ++lane)
        squares += sum[lane] * sum[lane];
    }
  }
  if (!call.normWeight)
    return;

  const float scale = rsqrtf(blockSum(squares) / static_cast<float>(columns) + call.epsilon);
  for (int column = threadIdx.x * P::lanes; column < columns; column += stride) {
    P packet = P::load(rowCache, column);
    const P weight = P::load(call.normWeight, column);
#pragma unroll
    for (int lane = 0; lane < P::lanes; ++lane)
      packet.set(lane, packet[lane] * scale * weight[lane]);
    packet.store(call.normed, row, column);
  }
}

/// Many rows fill the GPU with small blocks; a few rows need wide ones to have loads in flight.
int threadsFor(int64_t rows, Queue queue, int64_t packets) {
  const int64_t limit = queue.isBesideGemm ? maxThreads / 2
                        : rows >= 512      ? maxThreads / 4
                                           : maxThreads;
  const int64_t rounds = ceilDiv(packets, limit);
  return static_cast<int>(ceilDiv(ceilDiv(packets, rounds), warpLanes) * warpLanes);
}

template <typename P, int Capacity, bool IsLean>
void launchWith(const CombineCall &call, Queue queue) {
  Parameters<Capacity> parameters{.addendCount = static_cast<int>(call.addends.size()),
                                  .bias = call.bias,
                                  .residual = call.residual,
                                  .sum = call.sum,
                                  .normWeight = call.normWeight,
                                  .epsilon = static_cast<float>(call.epsilon),
                                  .normed = call.normed};
  std::copy(call.addends.begin(), call.addends.end(), parameters.addends);
  const int64_t packets = call.addends.front().columns / P::lanes;
  // Started early, its few long blocks would crowd onto the SMs that come free first.
  launchKernel<combineKernel<P, Capacity, IsLean>>(call.rows, threadsFor(call.rows, queue, packets),
                                                   call.normWeight ? packets * sizeof(P) : 0, queue,
                                                   parameters, Start::InTurn);
}

} // namespace

void launchCombine(plan::DType dtype, const CombineCall &call, Queue queue) {
  bool wide = isWide(call.residual) && isWide(call.sum) && isWide(call.normed);
  for (const Matrix &addend : call.addends)
    wide = wide && isWide(addend);
  withPacket(dtype, wide, [&]<typename P>(P) {
    if (call.addends.size() > addendsPerRound)
      launchWith<P, plan::maxRanks, true>(call, queue);
    else if (queue.isBesideGemm)
      launchWith<P, addendsPerRound, true>(call, queue);
    else
      launchWith<P, addendsPerRound, false>(call, queue);
  });
}

void loadCombineKernels(plan::DType dtype) {
  for (const bool wide : {false, true})
    withPacket(dtype, wide, []<typename P>(P) {
      loadKernel(combineKernel<P, addendsPerRound, false>);
      loadKernel(combineKernel<P, addendsPerRound, true>);
      loadKernel(combineKernel<P, plan::maxRanks, true>);
    });
}

} // namespace tpo::runtime::cuda
