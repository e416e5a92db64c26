#include "device/cpu/Elements.h"

#include <algorithm>
#include <bit>
#include <cmath>

namespace tpo::runtime::cpu {
namespace {

template <float (*Widen)(uint16_t)>
void widenAll(const void *source, std::span<float> values) {
  std::transform(static_cast<const uint16_t *>(source),
                 static_cast<const uint16_t *>(source) + values.size(), values.begin(), Widen);
}

} // namespace

// GCC 12 has no __bf16.
uint16_t roundToBf16(float value) {
  constexpr uint16_t quietNaN = 0x7FFF;
  const auto bits = std::bit_cast<uint32_t>(value);
  const uint32_t isOdd = (bits >> 16U) & 1U;
  return std::isnan(value) ? quietNaN : static_cast<uint16_t>((bits + 0x7FFF + isOdd) >> 16U);
}

float widenBf16(uint16_t bits) { return std::bit_cast<float>(uint32_t{bits} << 16U); }

uint16_t roundToF16(float value) { return std::bit_cast<uint16_t>(static_cast<_Float16>(value)); }

float widenF16(uint16_t bits) { return static_cast<float>(std::bit_cast<_Float16>(bits)); }

void Elements::load(const void *source, std::span<float> values) const {
  if (dtype == plan::DType::BF16)
    widenAll<widenBf16>(source, values);
  else if (dtype == plan::DType::F16)
    widenAll<widenF16>(source, values);
  else
    std::copy_n(static_cast<const float *>(source), values.size(), values.begin());
}

void Elements::store(std::span<const float> values, void *destination) const {
  if (dtype == plan::DType::BF16)
    std::ranges::transform(values, static_cast<uint16_t *>(destination), roundToBf16);
  else if (dtype == plan::DType::F16)
    std::ranges::transform(values, static_cast<uint16_t *>(destination), roundToF16);
  else
    std::ranges::copy(values, static_cast<float *>(destination));
}

void Elements::round(std::span<float> values) const {
  if (isF32())
    return;
  for (float &value : values)
    value =
        dtype == plan::DType::BF16 ? widenBf16(roundToBf16(value)) : widenF16(roundToF16(value));
}

void Elements::loadBlock(const Matrix &source, plan::Range rows, plan::Range columns,
                         float *values) const {
  for (int64_t row = rows.begin; row < rows.end(); ++row, values += columns.count)
    load(at(source, row, columns.begin), {values, values + columns.count});
}

void Elements::storeBlock(const float *values, const Matrix &destination, plan::Range rows,
                          plan::Range columns) const {
  for (int64_t row = rows.begin; row < rows.end(); ++row, values += columns.count)
    store({values, values + columns.count}, at(destination, row, columns.begin));
}

} // namespace tpo::runtime::cpu
