// Tells a wrong result from rounding, which has no fixed bound: it grows with depth, and with how
// much the terms of a sum cancel.
#pragma once

#include "harness/check/Compare.h"

namespace tpo::harness {

/// A tensor may differ from the reference by this many times what a rounded reference does. That
/// is rounded twice as coarsely as a plan, so a right plan typically uses a third of its tolerance.
constexpr double roundingMargin = 1.5;

/// A tensor that is past the fixed tolerance of its type.
struct Suspect {
  Comparison found;
  /// The most that the same tensor of a rounded reference differed from the exact one.
  Comparison rounding;

  [[nodiscard]] double tolerance(plan::DType dtype) const {
    return std::max(toleranceOf(dtype), roundingMargin * rounding.relativeError);
  }
  [[nodiscard]] double rowTolerance(plan::DType dtype) const {
    return std::max(rowToleranceOf(dtype), roundingMargin * rounding.rowError);
  }
  /// Its error in tolerances, for the whole or the worst row.
  [[nodiscard]] double excess(plan::DType dtype) const {
    return std::max(found.relativeError / tolerance(dtype), found.rowError / rowTolerance(dtype));
  }
};

struct Verdict {
  /// The worst over the plan's outputs and gradients.
  Comparison comparison;
  std::vector<Suspect> suspects;
  bool isRerunIdentical = true;

  void merge(const Verdict &other);
  /// The tensor that is furthest past its tolerance, or null if none is.
  [[nodiscard]] const Suspect *findMismatch(plan::DType dtype) const;
  [[nodiscard]] bool passes(plan::DType dtype) const {
    return findMismatch(dtype) == nullptr && isRerunIdentical;
  }
};

/// `runRounded(sample)` computes what is `expected` again, with rounding. It is called only while
/// there is a mismatch that it could explain.
Verdict judge(plan::DType dtype, std::span<const Output> actual, std::span<const Expected> expected,
              const std::function<std::vector<HostMatrix>(int)> &runRounded);

} // namespace tpo::harness
