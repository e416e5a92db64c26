// What the kernel and its gradient share. A team of threads works on a head.
#pragma once

#include "device/cuda/Context.h"
#include "device/cuda/Packet.cuh"
#include "kernels/qk_norm_rope/QkNormRope.h"

namespace tpo::runtime::cuda {

/// Which of a head's elements turn together.
struct RotaryForm {
  /// Of the first elements. 0 for no rotation.
  int pairs = 0;
  bool isInterleaved = false;

  /// Whether every element i of the lower half pairs with i + headDim / 2, or none turns.
  [[nodiscard]] bool isByHalves(int64_t headDim) const {
    return pairs == 0 || (2 * pairs == headDim && !isInterleaved);
  }
};

/// What the sections' rotations need on the device.
struct Rotations {
  struct Table {
    /// Null for no rotation.
    const float *frequencies = nullptr;
    float factor = 1;
    RotaryForm form;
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

/// Deals a head's elements into `half()` pairs, so that a thread holds both ends of each rotation
/// that it makes. An index counts pairs, and is a multiple of `Lanes`. Most models pair the halves
/// of the whole head, and `IsByHalves` keeps the other forms out of their code.
template <int Lanes, bool IsByHalves>
struct Pairing {
  /// An odd head, which is never rotated, has one element more in its lower half.
  __device__ int half() const { return (headDim + 1) / 2; }
  __device__ bool hasHigh(int index) const { return Lanes > 1 || half() + index < headDim; }
  __device__ bool turns(int index) const { return IsByHalves || index < form.pairs; }

  // Where the low packet lies in the head, and how far after it the high one. What does not turn is
  // paired by its own halves.
  __device__ int low(int index) const {
    if (IsByHalves)
      return index;
    return form.isInterleaved ? 2 * index : index + (turns(index) ? 0 : form.pairs);
  }
  __device__ int distance(int index) const {
    if (IsByHalves)
      return half();
    return form.isInterleaved ? Lanes : turns(index) ? form.pairs : half() - form.pairs;
  }

  __device__ Floats<Lanes> frequenciesAt(const float *table, int index) const {
    return turns(index) ? *reinterpret_cast<const Floats<Lanes> *>(table + index) : Floats<Lanes>{};
  }

  /// The part of `factor` that every element takes, and that `turn` leaves to the caller.
  __device__ float commonFactor() const { return IsByHalves ? factor : 1; }

  /// For the other forms. By halves, the kernels turn each lane as they compute it, which takes
  /// fewer registers.
  __device__ void turn(float position, const Floats<Lanes> &frequencies, int index,
                       Floats<Lanes> &lows, Floats<Lanes> &highs) const {
    if (!turns(index))
      return;
    const auto element = [&](int place) -> float & {
      return place < Lanes ? lows[place] : highs[place - Lanes];
    };
#pragma unroll
    for (int lane = 0; lane < Lanes; ++lane) {
      Rotation rotation(position, frequencies[lane]);
      rotation.sine *= factor;
      rotation.cosine *= factor;
      if (form.isInterleaved)
        rotation.turn(element(2 * lane), element(2 * lane + 1));
      else
        rotation.turn(lows[lane], highs[lane]);
    }
  }

  int headDim;
  RotaryForm form;
  /// Multiplies the elements that turn.
  float factor;
};

/// The two packets that a `Pairing` has at one index.
template <typename P>
struct Pair {
  __device__ void load(const void *data, int64_t head, const auto &pairing, int index) {
    low = P::load(data, head + pairing.low(index));
    high = pairing.hasHigh(index)
               ? P::load(data, head + pairing.distance(index) + pairing.low(index))
               : P{};
  }

  __device__ void store(void *data, int64_t head, const auto &pairing, int index) const {
    low.store(data, head + pairing.low(index));
    if (pairing.hasHigh(index))
      high.store(data, head + pairing.distance(index) + pairing.low(index));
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
