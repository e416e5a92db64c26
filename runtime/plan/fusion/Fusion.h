#pragma once

#include "plan/Binding.h"

namespace tpo::plan {

/// What a kernel with in-kernel waits must leave to other steps. It takes SMs in pairs.
constexpr int leastSpareSms = 2;
/// The fused kernels load and store this many 16-bit elements at a time.
constexpr int64_t fusedColumnGrain = 8;

/// GEMM steps that run as one kernel; see `Gemm`.
struct FusedGroup {
  static constexpr int noActivation = -1;

  /// The members, in the order they are listed. At least two.
  std::vector<int> steps;
  /// For each member, the activation between it and the next, which runs in its epilogue. The last
  /// has one only if that joins it.
  std::vector<int> activations;
  /// The members are pieces of more than one GEMM.
  bool isMultiGemm = false;
  /// A member after the first comes after a step of another lane.
  bool hasInKernelWaits = false;
  /// A step of another lane comes after a member before the last.
  bool announces = false;
};

/// In the order of their first members.
std::vector<FusedGroup> fusedGroupsOf(const Variant &variant);

bool hasMultiGemm(const Variant &variant);

std::optional<GatedActivation> gatedActivationOf(const Operation &operation);
/// Whether the multi-GEMM kernel can run this step in the epilogue of `gemm`, which writes a buffer
/// of shape `result`.
bool fitsEpilogue(const Operation &operation, const Gemm &gemm, const Shape &result);

/// A width, pitch or column offset of `gemm`, on the binding's rank, that `fusedColumnGrain` does
/// not divide.
std::optional<int64_t> findOddWidth(const Binding &binding, const Gemm &gemm);
/// The same for all members, and for the activations between them.
std::optional<int64_t> findOddWidth(const Binding &binding, const FusedGroup &group);

/// For each step, whether it is a signal or a wait whose flag is only ever raised behind a send.
/// On a GPU, such a flag is a ready flag: the copy engine writes it to device memory after the
/// rows, and a multi-GEMM kernel can poll it there.
std::vector<bool> findSignalsOfRows(const Variant &variant);

} // namespace tpo::plan
