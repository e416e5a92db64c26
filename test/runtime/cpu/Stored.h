#pragma once

#include "device/KernelCall.h"
#include "device/cpu/CpuKernels.h"
#include "device/cpu/Elements.h"
#include "device/cpu/Sequences.h"
#include "kernels/Kernels.h"

#include <cmath>
#include <gmock/gmock.h>
#include <numeric>
#include <random>

namespace tpo::runtime::cpu {

using enum plan::DType;

/// A dense matrix in a plan's element type.
class Stored {
public:
  Stored(int64_t columns, const std::vector<float> &values, plan::DType dtype = F32)
      : elements(dtype), columns(columns), count(std::ssize(values)), bytes(elements.bytes(count)) {
    elements.store(values, bytes.data());
  }

  static Stored unwritten(int64_t rows, int64_t columns, plan::DType dtype = F32) {
    return {columns, std::vector<float>(rows * columns, NAN), dtype};
  }

  [[nodiscard]] void *data() { return bytes.data(); }
  [[nodiscard]] float *floats() { return static_cast<float *>(data()); }
  operator Matrix() { return {data(), columns, columns}; }
  [[nodiscard]] Matrix part(int64_t first, int64_t width) {
    return {elements.at(*this, 0, first), width, columns};
  }
  [[nodiscard]] std::vector<float> values() const {
    std::vector<float> result(count);
    elements.load(bytes.data(), result);
    return result;
  }

private:
  Elements elements;
  int64_t columns;
  int64_t count;
  std::vector<std::byte> bytes;
};

/// Token ids or labels.
inline Matrix idsOf(std::span<const int32_t> ids) {
  return {const_cast<int32_t *>(ids.data()), 1, 1};
}

inline void run(KernelCall call, plan::DType dtype = F32, Sequences sequences = {}) {
  const std::unique_ptr<Kernels> cpuKernels = createCpuKernels(dtype);
  call.prepare(*cpuKernels, dtype);
  cpuKernels->setSequences(sequences.starts, sequences.firstPositions);
  call();
}

/// Between -1 and 1. Each call gives other ones.
inline std::vector<float> randomValues(int64_t count) {
  static std::mt19937 random;
  std::vector<float> values(count);
  for (float &value : values)
    value = std::uniform_real_distribution<float>(-1, 1)(random);
  return values;
}

inline double dot(const std::vector<float> &left, const std::vector<float> &right) {
  return std::inner_product(left.begin(), left.end(), right.begin(), 0.0, std::plus(),
                            [](double one, double other) { return one * other; });
}

inline auto isNear(const std::vector<float> &expected, float tolerance = 1e-5F) {
  return testing::Pointwise(testing::NanSensitiveFloatNear(tolerance), expected);
}

} // namespace tpo::runtime::cpu
