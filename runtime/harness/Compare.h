#pragma once

#include "harness/Slice.h"

namespace tpo::harness {

/// The largest relative error that a whole output may have.
constexpr double toleranceOf(plan::DType dtype) { return dtype == plan::DType::F32 ? 1e-4 : 2e-2; }

/// The same for one row. One wrong row in thousands barely moves the whole output's error. A row
/// averages fewer roundings than an output does, so it gets more room.
constexpr double rowToleranceOf(plan::DType dtype) { return 5 * toleranceOf(dtype); }

/// Errors are ||actual - expected|| / ||expected||, and infinite where either holds a NaN.
struct Comparison {
  double relativeError = 0;
  /// Relative to the row's norm, or to the average row's if that is larger.
  double rowError = 0;
  int64_t worstRow = 0;

  /// Keeps the worse of each error.
  void merge(const Comparison &other);
  [[nodiscard]] bool passes(plan::DType dtype) const {
    return relativeError <= toleranceOf(dtype) && rowError <= rowToleranceOf(dtype);
  }
};

/// Compares the ranks' slices, which may be a single rank's, with the whole expected tensor. Where
/// every slice is the whole tensor, each copy is judged alone.
Comparison compare(std::span<const Slice> slices, const HostMatrix &expected);

} // namespace tpo::harness
