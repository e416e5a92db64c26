// Conversions between f32, in which the CPU computes, and the type that a plan stores.
#pragma once

#include "device/Arguments.h"

namespace tpo::runtime::cpu {

/// Both round to nearest, ties to even, as a GPU does. NaN stays NaN.
uint16_t roundToBf16(float value);
uint16_t roundToF16(float value);
float widenBf16(uint16_t bits);
float widenF16(uint16_t bits);

/// Reads and writes memory of one element type.
class Elements {
public:
  explicit Elements(plan::DType dtype) : dtype(dtype) {}

  [[nodiscard]] bool isF32() const { return dtype == plan::DType::F32; }
  [[nodiscard]] int64_t bytes(int64_t count) const { return count * plan::byteSize(dtype); }
  [[nodiscard]] const void *at(const void *data, int64_t index) const {
    return static_cast<const char *>(data) + bytes(index);
  }
  [[nodiscard]] void *at(const Matrix &matrix, int64_t row, int64_t column = 0) const {
    return static_cast<char *>(matrix.data) + bytes((row * matrix.pitch) + column);
  }

  void load(const void *source, std::span<float> values) const;
  void store(std::span<const float> values, void *destination) const;
  /// Replaces each value with what storing and loading it would give.
  void round(std::span<float> values) const;

  /// The same for a rectangle, which `values` holds densely.
  void loadBlock(const Matrix &source, plan::Range rows, plan::Range columns, float *values) const;
  void storeBlock(const float *values, const Matrix &destination, plan::Range rows,
                  plan::Range columns) const;

private:
  plan::DType dtype;
};

} // namespace tpo::runtime::cpu
