#pragma once

#include "plan/Plan.h"

namespace tpo::plan {

/// What a kernel that spins at a gate must leave to other steps. It takes SMs in pairs.
constexpr int leastSpareSms = 2;

/// GEMM steps that run as one kernel; see `Gemm`.
struct FusedGroup {
  /// The members, in the order they are listed. At least two.
  std::vector<int> steps;
  /// A member after the first comes after a step of another lane.
  bool hasGates = false;
  /// A step of another lane comes after a member before the last.
  bool announces = false;
};

/// In the order of their first members.
std::vector<FusedGroup> fusedGroupsOf(const Variant &variant);

} // namespace tpo::plan
