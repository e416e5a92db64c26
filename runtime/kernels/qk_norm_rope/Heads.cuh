// What the kernel and its gradient share. A team of threads works on a head.
#pragma once

#include "device/cuda/Context.h"
#include "device/cuda/Packet.cuh"
#include "kernels/qk_norm_rope/QkNormRope.h"

namespace tpo::runtime::cuda {

/// What the sections' rotations need on the device.
struct Rotations {
  struct Table {
    /// Null for no rotation.
    const float *frequencies = nullptr;
    float factor = 1;
  };

  template <typename Kernel>
  Rotations(Context &context, const Arguments &shapes, const Kernel &kernel) {
    for (size_t index = 0; index < tables.size(); ++index)
      tables[index] =
          prepare(context, shapes, kernel.sections[index].function, shapes[kernel.headDim]);
  }

  /// For each token of the batch.
  const int32_t *positions = nullptr;
  std::array<Table, kernels::HeadKernel::maxSections> tables;

private:
  Table prepare(Context &context, const Arguments &shapes, const kernels::HeadFunction &function,
                int64_t headDim);
};

/// The gradient of heads that have no norm.
Launcher prepareReverseRotation(Context &context, const Arguments &shapes);

/// A power of two, at most a warp.
inline int teamSizeFor(int64_t headDim, int lanes) {
  int size = 1;
  while (size < warpLanes && 2 * size * lanes < headDim)
    size *= 2;
  return size;
}

/// Where a matrix's own `column` lies in its row.
__device__ inline int placeOf(int column, Interleaving interleaving) {
  return interleaving.gap == 0 ? column : column + column / interleaving.columns * interleaving.gap;
}

/// Calls `visit<IsNormed, IsRotated>()`, so that each kind of head gets code of its own.
template <typename Section, typename Visit>
__device__ void withFeatures(const Section &section, Visit visit) {
  if (section.normWeight)
    section.frequencies ? visit.template operator()<true, true>()
                        : visit.template operator()<true, false>();
  else
    section.frequencies ? visit.template operator()<false, true>()
                        : visit.template operator()<false, false>();
}

template <int Lanes>
__device__ Floats<Lanes> frequenciesAt(const float *table, int index) {
  return *reinterpret_cast<const Floats<Lanes> *>(table + index);
}

struct Rotation {
  Rotation() = default;
  /// The fast sine is accurate only near 0. Two fused steps take the angle there without losing the
  /// digits that a position in the millions leaves.
  __device__ Rotation(float position, float frequency) {
    constexpr float twoPiHigh = 6.2831855F;
    constexpr float twoPiLow = -1.7484555e-7F;
    const float angle = __fmul_rn(position, frequency);
    const float turns = rintf(angle * (1 / twoPiHigh));
    __sincosf(fmaf(-turns, twoPiLow, fmaf(-turns, twoPiHigh, angle)), &sine, &cosine);
  }

  __device__ void turn(float &x, float &y) const {
    const float turnedX = x * cosine - y * sine;
    y = y * cosine + x * sine;
    x = turnedX;
  }

  float sine = 0;
  float cosine = 1;
};

/// A packet from each half of a head, since rotation pairs them.
template <typename P>
struct Pair {
  /// An odd head, which is never rotated, has one element more in its lower half.
  __device__ static int halfOf(int headDim) { return (headDim + 1) / 2; }
  __device__ static bool hasHigh(int headDim, int index) {
    return P::lanes > 1 || halfOf(headDim) + index < headDim;
  }

  __device__ void load(const void *data, int64_t head, int headDim, int index) {
    low = P::load(data, head + index);
    high = hasHigh(headDim, index) ? P::load(data, head + halfOf(headDim) + index) : P{};
  }

  __device__ void store(void *data, int64_t head, int headDim, int index) const {
    low.store(data, head + index);
    if (hasHigh(headDim, index))
      high.store(data, head + halfOf(headDim) + index);
  }

  __device__ float squares() const {
    float sum = 0;
#pragma unroll
    for (int lane = 0; lane < P::lanes; ++lane)
      sum = fmaf(low[lane], low[lane], fmaf(high[lane], high[lane], sum));
    return sum;
  }

  P low{};
  P high{};
};

/// Every thread of the warp that has not ended must call it.
__device__ inline float teamSum(float value, int teamSize) {
#pragma unroll
  for (int distance = warpLanes / 2; distance > 0; distance /= 2)
    if (distance < teamSize)
      value += __shfl_xor_sync(~0U, value, distance);
  return value;
}

} // namespace tpo::runtime::cuda
