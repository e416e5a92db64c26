#pragma once

#include "device/cpu/Elements.h"
#include "harness/tasks/HostDevice.h"

#include <cmath>

#ifdef __CUDACC__
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#endif

namespace tpo::harness {

/// The SplitMix64 generator's output number `counter`.
TPO_HOST_DEVICE inline uint64_t hash(uint64_t key, uint64_t counter) {
  uint64_t bits = key + ((counter + 1) * 0x9E3779B97F4A7C15U);
  bits = (bits ^ (bits >> 30U)) * 0xBF58476D1CE4E5B9U;
  bits = (bits ^ (bits >> 27U)) * 0x94D049BB133111EBU;
  return bits ^ (bits >> 31U);
}

/// A whole tensor of uniform random numbers. Any rank, on any device, can compute any element.
struct RandomTensor {
  uint64_t key = 0;
  float center = 0;
  float radius = 0;

  [[nodiscard]] TPO_HOST_DEVICE float at(int64_t row, int64_t column) const {
    const uint64_t bits = hash(key, (static_cast<uint64_t>(row) << 32U) + column);
    const float unit = (static_cast<float>(bits >> 40U) * 0x1p-23F) - 1;
    // Fused by name, so that no compiler's choice changes the last bit.
    return fmaf(unit, radius, center);
  }
};

/// For each element of a slice of `source`: rounds it to `dtype`, and stores it.
struct FillTask {
  RandomTensor source;
  int64_t firstRow = 0;
  int64_t firstColumn = 0;
  int64_t columns = 0;
  plan::DType dtype = plan::DType::F32;
  /// Whether the rounded value is stored as f32.
  bool widen = false;
  void *data = nullptr;
  int64_t pitch = 0;

  TPO_HOST_DEVICE void operator()(int64_t index) const {
    const int64_t row = index / columns;
    const int64_t column = index % columns;
    const int64_t offset = (row * pitch) + column;
    const float value = source.at(firstRow + row, firstColumn + column);
    if (dtype == plan::DType::F32)
      static_cast<float *>(data)[offset] = value;
    else if (widen)
      static_cast<float *>(data)[offset] = toFloat(toBits(value));
    else
      static_cast<uint16_t *>(data)[offset] = toBits(value);
  }

  [[nodiscard]] TPO_HOST_DEVICE uint16_t toBits(float value) const {
#ifdef __CUDA_ARCH__
    return dtype == plan::DType::BF16 ? __bfloat16_as_ushort(__float2bfloat16_rn(value))
                                      : __half_as_ushort(__float2half_rn(value));
#else
    return dtype == plan::DType::BF16 ? runtime::cpu::roundToBf16(value)
                                      : runtime::cpu::roundToF16(value);
#endif
  }

  [[nodiscard]] TPO_HOST_DEVICE float toFloat(uint16_t bits) const {
#ifdef __CUDA_ARCH__
    return dtype == plan::DType::BF16 ? __bfloat162float(__ushort_as_bfloat16(bits))
                                      : __half2float(__ushort_as_half(bits));
#else
    return dtype == plan::DType::BF16 ? runtime::cpu::widenBf16(bits)
                                      : runtime::cpu::widenF16(bits);
#endif
  }
};

} // namespace tpo::harness
