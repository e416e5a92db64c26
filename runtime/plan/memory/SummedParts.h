// The gradients that the executor adds up across ranks; see `Gradient::Summed`.
#pragma once

#include "plan/Plan.h"

namespace tpo::plan {

/// Floats of one weight's gradient on one rank.
struct GradientSlice {
  int weight = 0;
  Range floats;
};

/// The parts that each run of `holders` neighbouring ranks has in common.
struct SummedParts {
  int holders = 0;
  std::vector<GradientSlice> slices;
  /// Of all slices together. It is the same on every rank.
  int64_t floats = 0;
};

/// One entry for each number of holders above 1, in an order that is the same on every rank.
std::vector<SummedParts> summedPartsOn(const Plan &plan, int rank);

} // namespace tpo::plan
