// One token and one expert at a time, in f64.
#include "kernels/experts/Experts.h"
#include "kernels/routing/ReferenceRows.h"

#include <cmath>
#include <numbers>

namespace tpo::kernels {
namespace {

using Numbers = std::vector<double>;

double activateGate(plan::Activation function, double x) {
  switch (function) {
  case plan::Activation::Silu:
    return x / (1 + std::exp(-x));
  case plan::Activation::Gelu:
    return x / 2 * std::erfc(-x / std::numbers::sqrt2);
  case plan::Activation::GeluTanh:
    return x / 2 * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (x + (0.044715 * x * x * x))));
  case plan::Activation::Relu:
    return std::max(x, 0.0);
  }
  return NAN;
}

double slopeOfGate(plan::Activation function, double x) {
  constexpr double step = 1e-6;
  if (function == plan::Activation::Relu)
    return x > 0 ? 1 : 0;
  return (activateGate(function, x + step) - activateGate(function, x - step)) / (2 * step);
}

/// One expert's rows of a weight, and of a bias that may be absent.
struct ExpertLinear {
  [[nodiscard]] Numbers apply(const Numbers &input) const {
    Numbers output(rows);
    for (int64_t row = 0; row < rows; ++row) {
      double sum = bias.values.empty() ? 0 : bias.values[firstRow + row];
      for (size_t column = 0; const float element : valuesAt(weight, firstRow + row))
        sum += element * input[column++];
      output[row] = sum;
    }
    return output;
  }

  /// Adds to the gradients of the weight and the bias, and returns the input's.
  [[nodiscard]] Numbers propagate(const Numbers &input, const Numbers &outputGrad) const {
    Numbers inputGrad(input.size());
    for (int64_t row = 0; row < rows; ++row) {
      const std::span<const float> elements = valuesAt(weight, firstRow + row);
      const std::span<float> grads = gradsAt(weight, firstRow + row);
      for (size_t column = 0; column < input.size(); ++column) {
        inputGrad[column] += outputGrad[row] * elements[column];
        grads[column] += static_cast<float>(outputGrad[row] * input[column]);
      }
      if (!bias.grads.empty())
        bias.grads[firstRow + row] += static_cast<float>(outputGrad[row]);
    }
    return inputGrad;
  }

  const ReferenceMatrix &weight;
  const ReferenceMatrix &bias;
  int64_t rows;
  int64_t firstRow;
};

/// One token's way through one expert.
struct ExpertVisit {
  ExpertVisit(const GroupedMlp &kernel, const ReferenceCall &call, int64_t token, int64_t expert)
      : function(kernel.activationOf(call)), inner(call[kernel.down].columns),
        up{call[kernel.gateUp], call[kernel.gateUpBias], 2 * inner, expert * 2 * inner},
        down{call[kernel.down], call[kernel.downBias], call[kernel.input].columns,
             expert * call[kernel.input].columns} {
    const std::span<const float> row = valuesAt(call[kernel.input], token);
    input.assign(row.begin(), row.end());
    halves = up.apply(input);
    for (int64_t column = 0; column < inner; ++column)
      activated.push_back(activateGate(function, halves[column]) * halves[inner + column]);
    output = down.apply(activated);
  }

  [[nodiscard]] Numbers propagate(const Numbers &outputGrad) const {
    const Numbers activatedGrad = down.propagate(activated, outputGrad);
    Numbers halvesGrad(halves.size());
    for (int64_t column = 0; column < inner; ++column) {
      halvesGrad[column] =
          activatedGrad[column] * slopeOfGate(function, halves[column]) * halves[inner + column];
      halvesGrad[inner + column] = activatedGrad[column] * activateGate(function, halves[column]);
    }
    return up.propagate(input, halvesGrad);
  }

  plan::Activation function;
  int64_t inner;
  ExpertLinear up;
  ExpertLinear down;
  Numbers input;
  Numbers halves;
  Numbers activated;
  Numbers output;
};

} // namespace

void GroupedMlp::evaluate(const ReferenceCall &call) const {
  for (int64_t token = 0; token < std::ssize(call.positions); ++token) {
    const std::vector<int64_t> chosen = expertsOf(call[routing], token, call[experts]);
    const std::span<float> row = valuesAt(call[output], token);
    std::ranges::fill(row, chosen.empty() ? NAN : 0);
    for (size_t slot = 0; slot < chosen.size(); ++slot) {
      const ExpertVisit visit(*this, call, token, chosen[slot]);
      for (size_t column = 0; column < row.size(); ++column)
        row[column] +=
            static_cast<float>(valuesAt(call[slotWeights], token)[slot] * visit.output[column]);
    }
  }
}

void GroupedMlp::differentiate(const ReferenceCall &call) const {
  for (int64_t token = 0; token < std::ssize(call.positions); ++token) {
    const std::vector<int64_t> chosen = expertsOf(call[routing], token, call[experts]);
    const std::span<float> inputGrad = gradsAt(call[input], token);
    if (chosen.empty())
      std::ranges::fill(inputGrad, NAN);
    for (size_t slot = 0; slot < chosen.size(); ++slot) {
      const ExpertVisit visit(*this, call, token, chosen[slot]);
      Numbers weighted;
      double weightGrad = 0;
      for (const double grad : gradsAt(call[output], token)) {
        weightGrad += grad * visit.output[weighted.size()];
        weighted.push_back(grad * valuesAt(call[slotWeights], token)[slot]);
      }
      gradsAt(call[slotWeights], token)[slot] += static_cast<float>(weightGrad);
      for (size_t column = 0; const double grad : visit.propagate(weighted))
        inputGrad[column++] += static_cast<float>(grad);
    }
  }
}

} // namespace tpo::kernels
