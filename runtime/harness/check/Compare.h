#pragma once

#include "harness/Slice.h"

namespace tpo::harness {

/// The relative error that a whole output may always have. Verdict.h says when it may have more.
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
  /// The names of the tensors that have the two errors.
  std::string worstTensor = {};
  std::string worstRowTensor = {};

  /// Keeps the worse of each error.
  void merge(const Comparison &other);
  [[nodiscard]] bool passes(plan::DType dtype) const {
    return relativeError <= toleranceOf(dtype) && rowError <= rowToleranceOf(dtype);
  }
};

/// Compares the ranks' slices, which may be a single rank's, with the whole expected tensor. Where
/// every slice is the whole tensor, each copy is judged alone. Each expected element counts as
/// having a square of at least `leastSquare`.
Comparison compare(std::span<const Slice> slices, const HostMatrix &expected,
                   double leastSquare = 0);

/// What the reference makes of one result or gradient.
struct Expected {
  std::string name;
  const HostMatrix &values;
  double leastSquare = 0;

  [[nodiscard]] Comparison compareWith(std::span<const Slice> slices) const;
};

/// Takes a matrix for each of `resultTensorsOf(plan)`. An input's gradient that is zero but for
/// rounding, as that of a lone token's key is, is judged against the other inputs'.
std::vector<Expected> expectResults(const plan::Plan &plan, std::span<const HostMatrix> results);
/// Takes a matrix for each of `trainedParametersOf(plan)`. A gradient that is zero but for
/// rounding, as a key bias's is, is judged against the size of the others.
std::vector<Expected> expectGradients(const plan::Plan &plan,
                                      std::span<const HostMatrix> gradients);

/// Takes one of each for every one of `resultTensorsOf(plan)`.
Comparison compareResults(const plan::Plan &plan, std::span<const Output> results,
                          std::span<const HostMatrix> expected);
/// Takes one of each for every one of `trainedParametersOf(plan)`.
Comparison compareGradients(const plan::Plan &plan, std::span<const Output> gradients,
                            std::span<const HostMatrix> expected);

} // namespace tpo::harness
