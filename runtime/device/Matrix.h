#pragma once

#include "plan/Extent.h"

namespace tpo::runtime {

/// Row-major elements.
struct Matrix {
  void *data = nullptr;
  /// 0 for an operand that is absent.
  int64_t columns = 0;
  /// Elements from one row to the next.
  int64_t pitch = 0;
};

/// Consecutive rows that a kernel reads at one place and writes at another. None is empty.
struct RowRun {
  int64_t inputRow = 0;
  int64_t outputRow = 0;
  /// The first row's index in the batch, which gives its position.
  int64_t token = 0;
  int64_t rows = 0;
};

/// Where a matrix is one part of an interleaved buffer: after every `columns` of its own come `gap`
/// columns of the other parts.
struct Interleaving {
  int32_t columns = 0;
  int32_t gap = 0;
};

/// What a rank holds of a dimension that ranks divide, such as a vocabulary.
struct Share {
  plan::Range local;
  int64_t size = 0;
};

} // namespace tpo::runtime
