// Sums over a thread block and over ranks. Each adds in the same order on every run.
#pragma once

#include "device/cuda/Packet.cuh"

#include <span>

namespace tpo::runtime::cuda {

/// Replaces each value with its sum over the block, in every thread.
template <int Count>
__device__ void sumOverBlock(float (&values)[Count]) {
  __shared__ float warpSums[Count][warpLanes];
  // Another warp may still be reading the last call's sums.
  __syncthreads();
#pragma unroll
  for (int index = 0; index < Count; ++index) {
    for (int distance = warpLanes / 2; distance > 0; distance /= 2)
      values[index] += __shfl_xor_sync(~0U, values[index], distance);
    if (threadIdx.x % warpLanes == 0)
      warpSums[index][threadIdx.x / warpLanes] = values[index];
  }
  __syncthreads();
#pragma unroll
  for (int index = 0; index < Count; ++index) {
    values[index] = 0;
    for (unsigned warp = 0; warp < blockDim.x / warpLanes; ++warp)
      values[index] += warpSums[index][warp];
  }
}

__device__ inline float blockSum(float value) {
  float values[] = {value};
  sumOverBlock(values);
  return values[0];
}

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

/// Whole warps, at most `limit` threads, among which a row's packets divide evenly.
inline int threadsForRow(int64_t packets, int64_t limit) {
  const int64_t rounds = ceilDiv(packets, limit);
  return static_cast<int>(ceilDiv(ceilDiv(packets, rounds), warpLanes) * warpLanes);
}

/// This many loads are in flight before the first add.
constexpr int addendsPerRound = 8;

/// The ranks' partial sums, as a kernel parameter.
template <int Capacity>
struct Addends {
  explicit Addends(std::span<const Matrix> addends) : count(static_cast<int>(addends.size())) {
    std::copy(addends.begin(), addends.end(), matrices);
  }

  template <typename P>
  __device__ Floats<P::lanes> sumAt(int64_t row, int column) const {
    Floats<P::lanes> total;
    // With so few bytes to move, adding seven zeros would take longer than they do.
    if (count == 1) {
      total += P::load(matrices[0], row, column);
      return total;
    }
    for (int first = 0; first < Capacity && first < count; first += addendsPerRound) {
      P packets[addendsPerRound] = {};
#pragma unroll
      for (int index = 0; index < addendsPerRound; ++index)
        if (first + index < count)
          packets[index] = P::load(matrices[first + index], row, column);
#pragma unroll
      for (int index = 0; index < addendsPerRound; ++index)
        total += packets[index];
    }
    return total;
  }

  Matrix matrices[Capacity];
  int count;
};

inline bool isWide(std::span<const Matrix> matrices) {
  return std::all_of(matrices.begin(), matrices.end(),
                     [](const Matrix &matrix) { return isWide(matrix); });
}

} // namespace tpo::runtime::cuda
