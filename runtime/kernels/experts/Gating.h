// An expert's activation function, for both devices.
#pragma once

#include "plan/Enums.h"

#include <cmath>

namespace tpo::kernels {

struct GateResponse {
  float value;
  float slope;
};

// NOLINTBEGIN(modernize-use-std-numbers): device code cannot read those constants.
#ifdef __CUDACC__
__host__ __device__
#endif
    inline GateResponse respondTo(float gate, plan::Activation function) {
  if (function == plan::Activation::Relu)
    return gate < 0 ? GateResponse{0, 0} : GateResponse{gate, gate > 0 ? 1.0F : 0.0F};
  if (function == plan::Activation::Gelu) {
    const float below = 0.5F * (1 + erff(gate * 0.70710678F));
    return {gate * below, below + (gate * 0.39894228F * expf(-0.5F * gate * gate))};
  }
  // The other two are gate * sigmoid(gate * (linear + cubic * gate^2)).
  const bool isSilu = function == plan::Activation::Silu;
  const float linear = isSilu ? 1 : 1.5957691F;
  const float square = isSilu ? 0 : 0.071354816F * gate * gate;
  const float open = 1 / (1 + expf(-gate * (linear + square)));
  return {gate * open, open * (1 + (gate * (1 - open) * (linear + (3 * square))))};
}
// NOLINTEND(modernize-use-std-numbers)

} // namespace tpo::kernels
