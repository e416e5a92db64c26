#pragma once

#include "plan/Step.h"

namespace tpo::plan {

/// A sum over a step's rows that is added to a weight's gradient.
struct Contribution {
  WeightIndex weight = 0;
  /// The gradient that it comes from.
  View source;
  /// The step has other work too, and leaves this out if the weight is frozen.
  bool isOptional = false;
  /// The weight is a vector, so the sum runs down columns.
  bool isToVector = false;
};

/// The memory that a kernel touches, apart from weights.
struct Operands {
  std::vector<View> reads;
  std::vector<View> writes;
  /// Those of `reads` that it also reads in all blocks before the step's.
  std::vector<View> earlierReads;
  /// The kernel is given a first row and a count for each view, not a list of runs.
  bool needsRowsBackToBack = false;
  /// It also reads the step's rows in every slot of this buffer.
  std::optional<int> inbox;
  /// See `Launch::rowCount`. It is also among `reads`.
  View rowCount{View::absent};
  std::vector<Contribution> contributions;
};

/// Empty for a step that is not a kernel.
Operands operandsOf(const Operation &operation);

/// A library's handle and workspace serve one stream at a time.
bool needsComputeLane(const Operation &operation);

} // namespace tpo::plan
