#include "device/cpu/Context.h"
#include "kernels/activate/Activate.h"

#include <cmath>
#include <numbers>

namespace tpo::kernels {

using namespace cpu;

namespace {

constexpr float sqrt2 = std::numbers::sqrt2_v<float>;
constexpr float sqrt2OverPi = sqrt2 * std::numbers::inv_sqrtpi_v<float>;
constexpr float cubicTerm = 0.044715F;

float geluTanhOf(float x) { return std::tanh(sqrt2OverPi * (x + (cubicTerm * x * x * x))); }

float valueOf(plan::Activation function, float x) {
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

} // namespace

Launcher Activate::prepare(Context &context, const Arguments &shapes) const {
  return [this, &context, kind = shapes[function]](const Arguments &args) {
    for (int64_t row = 0; row < args.rows; ++row) {
      const std::span<float> values = context.result.load(args[input], row);
      for (float &value : values)
        value = valueOf(kind, value);
      multiply(context.factors.load(args[multiplier], row), values.data());
      context.elements.store(values, context.elements.at(args[output], row));
    }
  };
}

Launcher ActivateGrad::prepare(Context &context, const Arguments &shapes) const {
  return [this, &context, kind = shapes[function]](const Arguments &args) {
    const Elements &elements = context.elements;
    for (int64_t row = 0; row < args.rows; ++row) {
      const std::span<float> grad = context.result.load(args[outputGrad], row);
      const std::span<float> values = context.operand.load(args[input], row);
      const std::span<float> factors = context.factors.load(args[multiplier], row);
      for (size_t index = 0; index < grad.size(); ++index) {
        const float x = values[index];
        values[index] = grad[index] * valueOf(kind, x);
        grad[index] *= slopeOf(kind, x);
      }
      multiply(factors, grad.data());
      elements.store(grad, elements.at(args[inputGrad], row));
      if (args.has(multiplierGrad))
        elements.store(values, elements.at(args[multiplierGrad], row));
    }
  };
}

} // namespace tpo::kernels
