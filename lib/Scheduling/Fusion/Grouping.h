// Joins the pieces of each GEMM of a fused variant into groups, before its steps are ordered.
#pragma once

#include "plan/Plan.h"

#include "llvm/ADT/SmallVector.h"

#include <array>

namespace tpo {

/// A GEMM's place between two transfers.
enum class GemmRole : uint8_t {
  /// It feeds another GEMM, or is fed by one, as in the MLP. Its first rows can leave only when all
  /// of these GEMMs have run on them.
  Inner,
  /// Its rows are sent, as the output projection's are.
  Leading,
  /// Any other, such as QKV.
  Trailing,
};
constexpr std::array gemmRoles{GemmRole::Inner, GemmRole::Leading, GemmRole::Trailing};

/// The blocks that start a run, other than the first. A GEMM's steps within one run form a group.
using Cuts = llvm::SmallVector<int, 4>;

struct Grouping {
  std::array<Cuts, gemmRoles.size()> cuts;

  Cuts &operator[](GemmRole role) { return cuts[static_cast<size_t>(role)]; }
  const Cuts &operator[](GemmRole role) const { return cuts[static_cast<size_t>(role)]; }
};

/// The cuts worth timing for one role, beside none at all.
llvm::SmallVector<Cuts> proposeCuts(const plan::Variant &variant, GemmRole role);

/// Takes a variant whose `after` edges are its complete dependence graph, and keeps them so. Only a
/// group that multiplies arriving rows has in-kernel waits, and only another, whose rows are sent,
/// announces; all other edges move to a group's first member, or come from its last.
plan::Variant formGroups(const plan::Function &function, plan::Variant variant,
                         const Grouping &grouping, int tp, int spareSms);

} // namespace tpo
