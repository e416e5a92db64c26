#include "device/cpu/Activation.h"

#include <cmath>
#include <numbers>

namespace tpo::runtime::cpu {
namespace {

constexpr float sqrt2 = std::numbers::sqrt2_v<float>;
constexpr float sqrt2OverPi = sqrt2 * std::numbers::inv_sqrtpi_v<float>;
constexpr float cubicTerm = 0.044715F;

float geluTanhOf(float x) { return std::tanh(sqrt2OverPi * (x + (cubicTerm * x * x * x))); }

} // namespace

float activate(plan::Activation function, float x) {
  switch (function) {
  case plan::Activation::Silu:
    return x / (1 + std::exp(-x));
  case plan::Activation::Gelu:
    return 0.5F * x * (1 + std::erf(x / sqrt2));
  case plan::Activation::GeluTanh:
    return 0.5F * x * (1 + geluTanhOf(x));
  case plan::Activation::Relu:
    break;
  }
  return x < 0 ? 0 : x;
}

float slopeOf(plan::Activation function, float x) {
  switch (function) {
  case plan::Activation::Silu: {
    const float sigmoid = 1 / (1 + std::exp(-x));
    return sigmoid * (1 + (x * (1 - sigmoid)));
  }
  case plan::Activation::Gelu:
    return 0.5F * (1 + std::erf(x / sqrt2) + (x * sqrt2OverPi * std::exp(-0.5F * x * x)));
  case plan::Activation::GeluTanh: {
    const float tanh = geluTanhOf(x);
    const float innerSlope = sqrt2OverPi * (1 + (3 * cubicTerm * x * x));
    return 0.5F * (1 + tanh + (x * (1 - (tanh * tanh)) * innerSlope));
  }
  case plan::Activation::Relu:
    break;
  }
  return x > 0 ? 1 : 0;
}

} // namespace tpo::runtime::cpu
