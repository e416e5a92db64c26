#pragma once

#include "plan/Plan.h"
#include "support/Error.h"

namespace tpo::plan::check {

/// Ends a check. The checker's entry points turn it into a `Fault`.
class Violation : public Error {
public:
  static constexpr int noStep = -1;

  template <typename... Pieces>
  explicit Violation(int step, const Pieces &...pieces)
      : Error(ErrorKind::InvalidPlan, pieces...), step(step) {}

  /// For a fault that lies between two steps.
  template <typename... Pieces>
  static Violation between(int step, int otherStep, const Pieces &...pieces) {
    Violation violation(step, pieces...);
    violation.otherStep = otherStep;
    return violation;
  }

  int step;
  int otherStep = noStep;
};

inline std::string describeStep(const Variant &variant, int step) {
  return concat("step ", step, " (", kindName(variant.steps[step].operation), ")");
}

} // namespace tpo::plan::check
