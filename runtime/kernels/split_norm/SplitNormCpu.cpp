#include "device/cpu/Context.h"
#include "kernels/split_norm/SplitNorm.h"

#include <cmath>

namespace tpo::kernels {

using namespace cpu;

namespace {

/// Empty without a weight.
std::span<const float> loadFactors(Context &context, const Arguments &args, const auto &kernel) {
  const std::span<float> factors =
      context.factors.load(args[kernel.norm], args[kernel.input].columns);
  for (float &factor : factors)
    factor += static_cast<float>(args[kernel.offset]);
  return factors;
}

struct RowMoments {
  RowMoments(const Arguments &args, const SplitNormKernel &kernel, int64_t row) {
    float squares = 0;
    float products = 0;
    for (const Matrix &sums : args.partials) {
      squares += floatsAt(sums, row)[0];
      products += floatsAt(sums, row)[1];
    }
    const auto columns = static_cast<float>(kernel.summedColumns(args));
    scale = 1 / std::sqrt((squares / columns) + static_cast<float>(args[kernel.epsilon]));
    alongInput = products / columns * scale * scale;
  }

  float scale;
  /// What only changes the row's length does not pass the norm.
  float alongInput;
};

} // namespace

Launcher NormSums::prepare(Context &context, const Arguments & /*shapes*/) const {
  return [this, &context](const Arguments &args) {
    const std::span<const float> factors = loadFactors(context, args, *this);
    for (int64_t row = 0; row < args.rows; ++row) {
      const std::span<const float> values = context.operand.load(args[input], row);
      const std::span<const float> grad = context.result.load(args[outputGrad], row);
      double squares = 0;
      double products = 0;
      for (const double value : values)
        squares += value * value;
      for (size_t column = 0; column < grad.size(); ++column)
        products += static_cast<double>(values[column]) * grad[column] * factors[column];
      floatsAt(args[sums], row)[0] = static_cast<float>(squares);
      floatsAt(args[sums], row)[1] = static_cast<float>(products);
    }
  };
}

Launcher SplitNorm::prepare(Context &context, const Arguments & /*shapes*/) const {
  return [this, &context](const Arguments &args) {
    const std::span<const float> factors = loadFactors(context, args, *this);
    for (int64_t row = 0; row < args.rows; ++row) {
      const std::span<float> values = context.result.load(args[input], row);
      cpu::scale(values, RowMoments(args, *this, row).scale);
      multiply(factors, values.data());
      context.elements.store(values, context.elements.at(args[output], row));
    }
  };
}

Launcher SplitNormGrad::prepare(Context &context, const Arguments & /*shapes*/) const {
  return [this, &context](const Arguments &args) {
    const std::span<const float> factors = loadFactors(context, args, *this);
    float *const weightGrad = args.at(norm).gradient;
    for (int64_t row = 0; row < args.rows; ++row) {
      const auto [scale, alongInput] = RowMoments(args, *this, row);
      const std::span<const float> values = context.operand.load(args[input], row);
      const std::span<float> grad = context.result.load(args[outputGrad], row);
      for (size_t column = 0; column < grad.size(); ++column) {
        if (weightGrad)
          weightGrad[column] += grad[column] * values[column] * scale;
        grad[column] = ((grad[column] * factors[column]) - (values[column] * alongInput)) * scale;
      }
      context.elements.store(grad, context.elements.at(args[inputGrad], row));
    }
  };
}

} // namespace tpo::kernels
