#pragma once

#include "plan/Binding.h"

namespace tpo::plan {

/// What a kernel that spins at a gate must leave to other steps. It takes SMs in pairs.
constexpr int leastSpareSms = 2;
/// The fused kernels load and store this many 16-bit elements at a time.
constexpr int64_t fusedColumnGrain = 8;

/// GEMM steps that run as one kernel; see `Gemm`.
struct FusedGroup {
  static constexpr int noActivation = -1;

  /// The members, in the order they are listed. At least two.
  std::vector<int> steps;
  /// For each member, the activation between it and the next, which runs in its epilogue.
  std::vector<int> activations;
  /// The members are pieces of more than one GEMM.
  bool isChain = false;
  /// A member after the first comes after a step of another lane.
  bool hasGates = false;
  /// A step of another lane comes after a member before the last.
  bool announces = false;
};

/// In the order of their first members.
std::vector<FusedGroup> fusedGroupsOf(const Variant &variant);

bool hasChain(const Variant &variant);

/// Whether the two differ at most in their place in a group.
bool isSameProduct(const Gemm &lhs, const Gemm &rhs);

/// A width, pitch or column offset of `gemm`, on the binding's rank, that `fusedColumnGrain` does
/// not divide.
std::optional<int64_t> findOddWidth(const Binding &binding, const Gemm &gemm);
/// The same for all members, and for the activations between them.
std::optional<int64_t> findOddWidth(const Binding &binding, const FusedGroup &group);

/// For each step, whether it is a signal or a wait whose flag is only ever raised behind a send.
/// On a GPU, such a flag is a beacon: it follows its rows through the copy engine into device
/// memory, where a chain polls it for itself.
std::vector<bool> findSignalsOfRows(const Variant &variant);

} // namespace tpo::plan
