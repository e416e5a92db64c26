// The activation functions that have names, as bodies of maps.
#pragma once

#include "kernels/map/Program.h"
#include "plan/Enums.h"

namespace tpo::scalar {

struct NamedFunction {
  std::string_view name;
  /// Without a multiplier.
  std::string_view body;
};

/// Those of `plan::Activation` come first, in its order.
inline constexpr std::array<NamedFunction, 5> namedFunctions{{
    {"silu", "y0 = x0 * sigmoid(x0)"},
    {"gelu", "y0 = 0.5 * x0 * (1 + erf(x0 * 0.70710677))"},
    {"gelu_tanh", "y0 = 0.5 * x0 * (1 + tanh(0.7978846 * (x0 + 0.044715 * x0 * x0 * x0)))"},
    {"relu", "y0 = max(x0, 0)"},
    {"sigmoid", "y0 = sigmoid(x0)"},
}};

/// Null if there is none of that name.
const NamedFunction *findFunction(std::string_view name);

/// function(x0), times x1 if it is gated.
struct Activation {
  const NamedFunction *function = nullptr;
  bool isGated = false;

  explicit Activation(const NamedFunction &function, bool isGated)
      : function(&function), isGated(isGated) {}
  explicit Activation(plan::Activation function, bool isGated)
      : Activation(namedFunctions[static_cast<size_t>(function)], isGated) {}

  [[nodiscard]] std::string body() const;
  /// From the result's gradient and then the inputs, to the gradient of each input.
  [[nodiscard]] Program gradient() const;
};

/// The activation that has exactly this body.
std::optional<Activation> findActivation(std::string_view body);
/// The one that `program` computes, with its sums and products in whatever order.
std::optional<Activation> matchActivation(const Program &program);

} // namespace tpo::scalar
