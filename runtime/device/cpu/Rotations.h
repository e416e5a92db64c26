#pragma once

#include "plan/Rotary.h"

#include <map>
#include <span>
#include <tuple>

namespace tpo::runtime::cpu {

/// The rotary embeddings that a plan uses.
class Rotations {
public:
  void prepare(double base, int64_t headDim, const plan::RotaryScaling &scaling);

  /// Turns every head of a row by an embedding that has been prepared, or by none if `base` is 0.
  /// The gradient is the turn to minus the position.
  void rotate(std::span<float> heads, double base, int64_t headDim,
              const plan::RotaryScaling &scaling, int64_t position) const;

private:
  std::map<std::tuple<double, int64_t, plan::RotaryScaling>, std::vector<float>> frequencies;
};

} // namespace tpo::runtime::cpu
