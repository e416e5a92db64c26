#pragma once

#include <span>

namespace tpo::runtime::cpu {

/// An RMS norm or a LayerNorm, less its bias. It takes each run of values that is as long as its
/// weight alone, so it serves a row and a row's heads alike. With no weight it does nothing.
struct Norm {
  std::span<const float> weight;
  double epsilon = 0;
  bool isCentered = false;
  /// Added to the weight.
  double offset = 0;

  void apply(std::span<float> values) const;
  /// Turns the output's gradient into the input's, and overwrites `inputs`. Adds to `weightGrad`
  /// unless that is null.
  void differentiate(std::span<float> inputs, std::span<float> grads, float *weightGrad) const;
};

} // namespace tpo::runtime::cpu
