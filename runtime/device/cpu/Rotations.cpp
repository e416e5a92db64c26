#include "device/cpu/Rotations.h"

#include <cmath>

namespace tpo::runtime::cpu {

void Rotations::prepare(double base, int64_t headDim, const plan::RotaryScaling &scaling) {
  if (!frequencies.contains({base, headDim, scaling}))
    frequencies[{base, headDim, scaling}] = plan::rotaryFrequencies(base, headDim, scaling);
}

void Rotations::rotate(std::span<float> heads, double base, int64_t headDim,
                       const plan::RotaryScaling &scaling, int64_t position) const {
  if (base == 0)
    return;
  const std::vector<float> &radians = frequencies.at({base, headDim, scaling});
  const auto factor = static_cast<float>(scaling.attentionFactor);
  const size_t half = radians.size();
  for (size_t pair = 0; pair < half; ++pair) {
    const float angle = static_cast<float>(position) * radians[pair];
    const float cosine = std::cos(angle) * factor;
    const float sine = std::sin(angle) * factor;
    for (size_t index = pair; index < heads.size(); index += 2 * half) {
      const float first = heads[index];
      const float second = heads[index + half];
      heads[index] = (first * cosine) - (second * sine);
      heads[index + half] = (second * cosine) + (first * sine);
    }
  }
}

} // namespace tpo::runtime::cpu
