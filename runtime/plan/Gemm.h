// The one kernel that plans know by name, since several of its launches can run as one.
#pragma once

#include "plan/Limits.h"
#include "plan/Step.h"

namespace tpo::plan {

/// The operands of a launch of `gemm`: output = input * weight^T + bias
///
/// A GEMM and those that join it form a fused group: one persistent kernel. A later member's
/// `after` edge becomes an in-kernel wait, and an edge from a member but the last becomes an
/// announcement that the kernel makes. A member starts after the waits of all earlier members, and
/// counts as ended when all earlier ones have; but it may start before they end.
///
/// A group whose members differ in more than their rows is a multi-GEMM kernel, and they are its
/// stages. Stages that touch the same memory keep their order. A gated activation between two
/// stages runs in the epilogue of the first. Running the steps of any group one by one is also
/// correct.
struct Gemm {
  static constexpr int maxGroupSize = limits::groupSize;

  View input;
  WeightIndex weight = 0;
  std::optional<WeightIndex> bias;
  View output;
  /// output = input * weight, which is the gradient of a layer's input. It has no bias, and is in
  /// no fused group.
  bool transposesWeight = false;

  bool operator==(const Gemm &) const = default;
};

// kernels/gemm defines these.

bool isGemm(const Operation &operation);
/// `operation` must be one.
Gemm gemmOf(const Operation &operation);
Launch launchOf(const Gemm &gemm);

} // namespace tpo::plan
