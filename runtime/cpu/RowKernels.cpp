#include "cpu/RowKernels.h"

#include "plan/Rotary.h"

#include <cmath>
#include <cstring>
#include <numbers>

namespace tpo::runtime::cpu {
namespace {

/// Normalises each run of values that is as long as `weight`.
void normalize(std::span<float> values, std::span<const float> weight, double epsilon) {
  for (; !values.empty(); values = values.subspan(weight.size())) {
    const std::span<float> run = values.first(weight.size());
    double squares = 0;
    for (const double value : run)
      squares += value * value;
    const auto factor =
        static_cast<float>(1 / std::sqrt((squares / static_cast<double>(run.size())) + epsilon));
    for (size_t index = 0; index < run.size(); ++index)
      run[index] = run[index] * factor * weight[index];
  }
}

void rotate(std::span<float> heads, std::span<const float> frequencies, int64_t position) {
  const size_t half = frequencies.size();
  for (size_t pair = 0; pair < half; ++pair) {
    const float angle = static_cast<float>(position) * frequencies[pair];
    const float cosine = std::cos(angle);
    const float sine = std::sin(angle);
    for (size_t index = pair; index < heads.size(); index += 2 * half) {
      const float first = heads[index];
      const float second = heads[index + half];
      heads[index] = (first * cosine) - (second * sine);
      heads[index + half] = (second * cosine) + (first * sine);
    }
  }
}

float apply(plan::Activation function, float x) {
  constexpr float sqrt2 = std::numbers::sqrt2_v<float>;
  constexpr float sqrt2OverPi = sqrt2 * std::numbers::inv_sqrtpi_v<float>;
  switch (function) {
  case plan::Activation::Silu:
    return x / (1 + std::exp(-x));
  case plan::Activation::Gelu:
    return 0.5F * x * (1 + std::erf(x / sqrt2));
  case plan::Activation::GeluTanh:
    return 0.5F * x * (1 + std::tanh(sqrt2OverPi * (x + (0.044715F * x * x * x))));
  case plan::Activation::Relu:
    break;
  }
  return x < 0 ? 0 : x;
}

int64_t positionOf(int64_t token, std::span<const int32_t> starts) {
  return token - *std::prev(std::ranges::upper_bound(starts, token));
}

} // namespace

RowKernels::RowKernels(plan::DType dtype, int64_t maxColumns)
    : elements(dtype), rowStorage(maxColumns), operandStorage(maxColumns), normStorage(maxColumns) {
}

void RowKernels::prepareRotary(double base, int64_t headDim) {
  if (!frequencies.contains({base, headDim}))
    frequencies[{base, headDim}] = plan::rotaryFrequencies(base, headDim);
}

std::span<float> RowKernels::load(const void *source, int64_t count,
                                  std::vector<float> &storage) const {
  const std::span<float> values = std::span(storage).first(count);
  elements.load(source, values);
  return values;
}

void RowKernels::add(const void *source, std::span<float> sum) {
  std::ranges::transform(sum, load(source, std::ssize(sum), operandStorage), sum.begin(),
                         std::plus());
}

void RowKernels::combine(const CombineCall &call) {
  const int64_t columns = call.addends.front().columns;
  const std::span<float> normWeight =
      call.normWeight ? load(call.normWeight, columns, normStorage) : std::span<float>();
  for (int64_t row = 0; row < call.rows; ++row) {
    const std::span<float> sum = load(elements.at(call.addends.front(), row), columns, rowStorage);
    for (const Matrix &addend : call.addends.subspan(1))
      add(elements.at(addend, row), sum);
    if (call.bias)
      add(call.bias, sum);
    if (call.residual.data)
      add(elements.at(call.residual, row), sum);
    if (call.sum.data)
      elements.store(sum, elements.at(call.sum, row));
    if (call.normWeight) {
      elements.round(sum);
      normalize(sum, normWeight, call.epsilon);
      elements.store(sum, elements.at(call.normed, row));
    }
  }
}

void RowKernels::activate(const ActivateCall &call) {
  const int64_t columns = call.input.columns;
  for (int64_t row = 0; row < call.rows; ++row) {
    const std::span<float> values = load(elements.at(call.input, row), columns, rowStorage);
    for (float &value : values)
      value = apply(call.function, value);
    if (call.multiplier.data)
      std::ranges::transform(values,
                             load(elements.at(call.multiplier, row), columns, operandStorage),
                             values.begin(), std::multiplies());
    elements.store(values, elements.at(call.output, row));
  }
}

void RowKernels::heads(const HeadsCall &call, std::span<const int32_t> starts) {
  for (const HeadsCall::Section &section : call.sections) {
    const std::span<float> normWeight = section.normWeight
                                            ? load(section.normWeight, call.headDim, normStorage)
                                            : std::span<float>();
    for (const RowRun &run : call.runs) {
      for (int64_t row = 0; row < run.rows; ++row) {
        const std::span<float> values =
            load(elements.at(section.input, run.inputRow + row), section.input.columns, rowStorage);
        if (section.normWeight)
          normalize(values, normWeight, section.epsilon);
        if (section.rotaryBase != 0)
          rotate(values, frequencies.at({section.rotaryBase, call.headDim}),
                 positionOf(run.token + row, starts));
        elements.store(values, elements.at(section.output, run.outputRow + row));
      }
    }
  }
}

void RowKernels::copy(const CopyCall &call) const {
  for (const RowRun &run : call.runs)
    for (int64_t row = 0; row < run.rows; ++row)
      std::memmove(elements.at(call.output, run.outputRow + row),
                   elements.at(call.input, run.inputRow + row), elements.bytes(call.input.columns));
}

} // namespace tpo::runtime::cpu
