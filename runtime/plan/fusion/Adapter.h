// What the persistent kernel must know of an `adapted_gemm`. `gemmOf` gives its other operands.
#pragma once

#include "plan/Step.h"

#include <array>
#include <optional>

namespace tpo::plan {

constexpr int maxAdapterParts = 3;

/// What one persistent kernel has room for. A GEMM takes up to 5 TMA descriptors, and with adapters
/// 3 more and one for each part. Each of its stages then counts twice.
constexpr int maxKernelMaps = 40;
constexpr int maxKernelStages = 48;

/// With fewer rows, an `adapted_gemm` that runs alone leaves its products to cuBLASLt.
constexpr int64_t fewestRowsOfAdaptedKernel = 512;

struct Adapter {
  View low;
  WeightIndex down = 0;
  std::array<WeightIndex, maxAdapterParts> ups{};
  int partCount = 0;
  double scale = 1;

  bool operator==(const Adapter &) const = default;
};

/// kernels/gemm defines it.
std::optional<Adapter> adapterOf(const Operation &operation);

} // namespace tpo::plan
