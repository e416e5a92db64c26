#pragma once

#include <cmath>
#include <cstdint>
#include <vector>

namespace tpo::plan {

/// Radians per position for each of a head's `headDim / 2` pairs. An angle is the f32 product of a
/// position and a frequency, as in transformers; far into a sequence that rounding shows.
inline std::vector<float> rotaryFrequencies(double base, int64_t headDim) {
  std::vector<float> frequencies(headDim / 2);
  for (size_t pair = 0; pair < frequencies.size(); ++pair) {
    const float exponent = static_cast<float>(2 * pair) / static_cast<float>(headDim);
    frequencies[pair] = 1.0F / static_cast<float>(std::pow(base, exponent));
  }
  return frequencies;
}

} // namespace tpo::plan
