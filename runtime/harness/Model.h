// What a plan says of the model that it was compiled from.
#pragma once

#include "plan/Plan.h"

#include <map>
#include <set>

namespace tpo::harness {

/// One of the model's own tensors, which is a part of one of the plan's weights.
struct Parameter {
  std::string name;
  size_t weight = 0;
  size_t part = 0;
  plan::Extent rows;
  plan::Extent columns;
  plan::WeightSource source;
  plan::DType element = plan::DType::BF16;

  /// The shape that a checkpoint gives `source.tensor`.
  [[nodiscard]] std::vector<int64_t> storedShape() const;
};

std::vector<Parameter> parametersOf(const plan::Plan &plan);
/// Those that are not frozen.
std::vector<Parameter> trainedParametersOf(const plan::Plan &plan);

/// The tensors that a run gives back: the outputs, then the gradients of the inputs.
std::vector<const plan::Tensor *> resultTensorsOf(const plan::Plan &plan);

/// The least precise type that a run rounds an activation to, which sets a check's tolerance.
plan::DType precisionOf(const plan::Plan &plan);

/// The names of the parameters that norms multiply by.
std::set<std::string> normWeightsOf(const plan::Plan &plan);

/// The names of the inputs that a loss reads and no embedding does.
std::set<std::string> labelInputsOf(const plan::Plan &plan);

/// For each input that is a routing, by name, the number of experts.
std::map<std::string, int64_t> routingInputsOf(const plan::Plan &plan);

struct TokenLimits {
  /// Nothing if the plan takes neither ids nor labels.
  std::optional<int64_t> vocabulary;
  /// The longest sequence, if positions are learned.
  std::optional<int64_t> positions;
};

TokenLimits tokenLimitsOf(const plan::Plan &plan);

} // namespace tpo::harness
