#include "device/cpu/Norm.h"

#include "device/cpu/Row.h"

#include <cmath>
#include <numeric>

namespace tpo::runtime::cpu {
namespace {

double meanOf(std::span<const float> values) {
  return std::accumulate(values.begin(), values.end(), 0.0) / static_cast<double>(values.size());
}

double meanProductOf(std::span<const float> left, std::span<const float> right) {
  return std::inner_product(left.begin(), left.end(), right.begin(), 0.0, std::plus(),
                            [](double one, double other) { return one * other; }) /
         static_cast<double>(left.size());
}

void center(std::span<float> values) {
  const auto mean = static_cast<float>(meanOf(values));
  for (float &value : values)
    value -= mean;
}

/// Does all of the norm but its weight, and returns what it multiplied by.
float standardize(const Norm &norm, std::span<float> run) {
  if (norm.isCentered)
    center(run);
  const auto factor = static_cast<float>(1 / std::sqrt(meanProductOf(run, run) + norm.epsilon));
  scale(run, factor);
  return factor;
}

void multiplyByWeight(const Norm &norm, float *run) {
  for (const float factor : norm.weight)
    *run++ *= static_cast<float>(norm.offset) + factor;
}

} // namespace

void Norm::apply(std::span<float> values) const {
  for (size_t begin = 0; !weight.empty() && begin < values.size(); begin += weight.size()) {
    standardize(*this, values.subspan(begin, weight.size()));
    multiplyByWeight(*this, &values[begin]);
  }
}

void Norm::differentiate(std::span<float> inputs, std::span<float> grads, float *weightGrad) const {
  for (size_t begin = 0; !weight.empty() && begin < grads.size(); begin += weight.size()) {
    const std::span<float> standard = inputs.subspan(begin, weight.size());
    const std::span<float> grad = grads.subspan(begin, weight.size());
    const float factor = standardize(*this, standard);
    if (weightGrad)
      for (size_t index = 0; index < grad.size(); ++index)
        weightGrad[index] += grad[index] * standard[index];

    // The norm cannot move its output along itself nor, if centered, along a row of ones.
    multiplyByWeight(*this, grad.data());
    const auto along = static_cast<float>(meanProductOf(grad, standard));
    if (isCentered)
      center(grad);
    for (size_t index = 0; index < grad.size(); ++index)
      grad[index] = (grad[index] - (standard[index] * along)) * factor;
  }
}

} // namespace tpo::runtime::cpu
