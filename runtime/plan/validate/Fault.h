#pragma once

#include "support/Error.h"

namespace tpo::plan {

/// What is wrong with a plan, and where.
struct Fault {
  /// Complete in itself: names the function, the variant, the step, the ranks and the batch.
  std::string message;
  /// Indices into the plan, or -1 where the fault has none.
  int function = -1;
  int variant = -1;
  int step = -1;
  /// The step that `step` races with, or waits for in vain.
  int otherStep = -1;
  /// Among the variant's own buffers.
  int buffer = -1;
  /// The indices are into the plan's flow.
  bool isInFlow = false;

  /// A fault of a flow, as one of its plan.
  [[nodiscard]] Fault inFlow() const {
    Fault fault = *this;
    fault.message = "flow, " + message;
    fault.isInFlow = true;
    return fault;
  }
};

class FaultError : public Error {
public:
  explicit FaultError(Fault fault)
      : Error(ErrorKind::InvalidPlan, fault.message), fault(std::move(fault)) {}

  Fault fault;
};

} // namespace tpo::plan
