// The harness's own arithmetic, written once for the CPU and the GPU. Each task is a function of
// one index, and is written to be plainly right, not fast. All tensors are dense f32 unless stated.
#pragma once

#include "cpu/Elements.h"

#include <cmath>
#include <variant>

#ifdef __CUDACC__
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#define TPO_HOST_DEVICE __host__ __device__
#else
#define TPO_HOST_DEVICE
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

/// For each element. `addend` repeats after `period` elements, so it can be a bias.
struct AddTask {
  const float *input = nullptr;
  const float *addend = nullptr;
  int64_t period = 0;
  float *output = nullptr;

  TPO_HOST_DEVICE void operator()(int64_t index) const {
    output[index] = input[index] + addend[index % period];
  }
};

/// For each run of `length` elements.
struct RmsNormTask {
  const float *input = nullptr;
  const float *weight = nullptr;
  int64_t length = 0;
  double epsilon = 0;
  float *output = nullptr;

  TPO_HOST_DEVICE void operator()(int64_t run) const {
    const float *values = input + (run * length);
    double squares = 0;
    for (int64_t index = 0; index < length; ++index)
      squares += static_cast<double>(values[index]) * values[index];
    const auto rms = static_cast<float>(sqrt((squares / static_cast<double>(length)) + epsilon));
    for (int64_t index = 0; index < length; ++index)
      output[(run * length) + index] = values[index] / rms * weight[index];
  }
};

/// For each element. Every activation is x times a gate between 0 and 1.
struct ActivateTask {
  plan::Activation function = plan::Activation::Silu;
  const float *input = nullptr;
  const float *multiplier = nullptr;
  float *output = nullptr;

  TPO_HOST_DEVICE void operator()(int64_t index) const {
    const float x = input[index];
    output[index] = x * gate(x) * (multiplier ? multiplier[index] : 1.0F);
  }

  [[nodiscard]] TPO_HOST_DEVICE float gate(float x) const {
    if (function == plan::Activation::Silu)
      return 1 / (1 + expf(-x));
    if (function == plan::Activation::Gelu)
      return erfcf(-x * sqrtf(0.5F)) / 2;
    if (function == plan::Activation::GeluTanh)
      return 1 / (1 + expf(-1.5957691F * x * (1 + (0.044715F * x * x))));
    return x > 0 ? 1.0F : 0.0F;
  }
};

/// For each pair of elements that turn together.
struct RotaryTask {
  const float *input = nullptr;
  int64_t columns = 0;
  int64_t headDim = 0;
  const float *frequencies = nullptr;
  const int32_t *positions = nullptr;
  float *output = nullptr;

  TPO_HOST_DEVICE void operator()(int64_t index) const {
    const int64_t half = headDim / 2;
    const int64_t pair = index % half;
    const int64_t real = (index / half * headDim) + pair;
    const int64_t imaginary = real + half;
    const int32_t position = positions[real / columns];
    const float angle = static_cast<float>(position) * frequencies[pair];
    const float cosine = cosf(angle);
    const float sine = sinf(angle);
    output[real] = (input[real] * cosine) - (input[imaginary] * sine);
    output[imaginary] = (input[real] * sine) + (input[imaginary] * cosine);
  }
};

/// For each row of `scores`, which is heads x queries x keys: scales, masks and normalises it.
struct SoftmaxTask {
  float *scores = nullptr;
  /// Both count tokens of the batch.
  plan::Range queries;
  plan::Range keys;
  const int32_t *positions = nullptr;
  /// How many earlier tokens a query may see.
  int64_t reach = 0;
  float scale = 0;

  TPO_HOST_DEVICE void operator()(int64_t index) const {
    float *row = scores + (index * keys.count);
    const int64_t query = queries.begin + (index % queries.count);
    const int64_t last = query - keys.begin;
    const int64_t first = last - (positions[query] < reach ? positions[query] : reach);
    float largest = row[last];
    for (int64_t key = first; key < last; ++key)
      largest = row[key] > largest ? row[key] : largest;
    double total = 0;
    for (int64_t key = first; key <= last; ++key) {
      row[key] = expf((row[key] - largest) * scale);
      total += row[key];
    }
    for (int64_t key = 0; key < keys.count; ++key)
      row[key] = key >= first && key <= last ? row[key] / static_cast<float>(total) : 0.0F;
  }
};

using Task = std::variant<FillTask, AddTask, RmsNormTask, ActivateTask, RotaryTask, SoftmaxTask>;

} // namespace tpo::harness
