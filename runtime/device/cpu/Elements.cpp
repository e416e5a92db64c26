#include "device/cpu/Elements.h"

#include <bit>
#include <cmath>

namespace tpo::runtime::cpu {
namespace {

constexpr uint16_t signBit = 0x8000;
constexpr uint16_t quietNaN = 0x7FFF;
constexpr uint16_t f16Infinity = 0x7C00;
constexpr uint16_t f16SmallestNormal = 0x0400;
/// f32 has this many more mantissa bits than f16...
constexpr unsigned f16DroppedBits = 13;
/// ...and its exponent bias is larger by this much.
constexpr uint32_t f16Rebias = (127U - 15U) << 23U;

uint16_t shiftRightToEven(uint32_t bits, unsigned count) {
  const uint32_t isOdd = (bits >> count) & 1U;
  return static_cast<uint16_t>((bits + (1U << (count - 1)) - 1 + isOdd) >> count);
}

template <float (*Widen)(uint16_t)>
void widenAll(const void *source, std::span<float> values) {
  std::transform(static_cast<const uint16_t *>(source),
                 static_cast<const uint16_t *>(source) + values.size(), values.begin(), Widen);
}

} // namespace

uint16_t roundToBf16(float value) {
  return std::isnan(value) ? quietNaN : shiftRightToEven(std::bit_cast<uint32_t>(value), 16);
}

float widenBf16(uint16_t bits) { return std::bit_cast<float>(uint32_t{bits} << 16U); }

uint16_t roundToF16(float value) {
  if (std::isnan(value))
    return quietNaN;
  const uint16_t sign = std::signbit(value) ? signBit : 0;
  const float magnitude = std::abs(value);
  if (magnitude >= 0x1p16F)
    return sign | f16Infinity;
  if (magnitude < 0x1p-14F)
    return sign | static_cast<uint16_t>(std::lrint(magnitude * 0x1p24F));
  return sign | shiftRightToEven(std::bit_cast<uint32_t>(magnitude) - f16Rebias, f16DroppedBits);
}

float widenF16(uint16_t bits) {
  const uint32_t unsignedBits = bits & (signBit - 1U);
  auto magnitude = std::bit_cast<float>((unsignedBits << f16DroppedBits) + f16Rebias);
  if (unsignedBits < f16SmallestNormal)
    magnitude = static_cast<float>(unsignedBits) * 0x1p-24F;
  else if (unsignedBits >= f16Infinity)
    magnitude = unsignedBits == f16Infinity ? INFINITY : NAN;
  return (bits & signBit) != 0 ? -magnitude : magnitude;
}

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
