#pragma once

#include "plan/Step.h"

namespace tpo::plan {

/// The views that a kernel touches, apart from a reduce step's inbox.
struct Operands {
  std::vector<View> reads;
  std::vector<View> writes;
  /// The kernel is given a first row and a count for each view, not a list of runs.
  bool needsRowsBackToBack = false;
};

/// Empty for a step that is not a kernel.
Operands operandsOf(const Operation &operation);

} // namespace tpo::plan
