#pragma once

#include <array>
#include <compare>
#include <cstdint>
#include <vector>

namespace tpo::plan {

/// How a model stretches its rotary embedding to longer sequences. The fields mean what the keys of
/// `rope_scaling` mean in transformers; those that a kind does not use keep their defaults.
struct RotaryScaling {
  enum class Kind { None, Linear, Llama3, Yarn, Listed };

  Kind kind = Kind::None;
  double factor = 1;
  /// Llama3.
  double lowFreqFactor = 1;
  double highFreqFactor = 4;
  /// Llama3 and Yarn: the length that the model was first trained on.
  int64_t originalPositions = 0;
  /// Yarn.
  double betaFast = 32;
  double betaSlow = 1;
  bool truncates = true;
  /// Multiplies every cosine and sine. Whoever makes the plan works out Yarn's default.
  double attentionFactor = 1;
  /// Listed: radians per position for each pair, in place of those that the base gives.
  std::vector<double> frequencies;

  auto operator<=>(const RotaryScaling &) const = default;
};
constexpr auto namesOf(RotaryScaling::Kind /*tag*/) {
  return std::array{"none", "linear", "llama3", "yarn", "listed"};
}

/// Radians per position for each of a head's `headDim / 2` pairs. An angle is the f32 product of a
/// position and a frequency, as in transformers; far into a sequence that rounding shows.
std::vector<float> rotaryFrequencies(double base, int64_t headDim,
                                     const RotaryScaling &scaling = {});

} // namespace tpo::plan
