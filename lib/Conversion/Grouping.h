// Joins the pieces of each GEMM of a fused variant into groups, before its steps are ordered.
#pragma once

#include "plan/Plan.h"

namespace tpo {

/// Where a variant's blocks are cut into runs. A GEMM's steps within one run form a group.
struct Grouping {
  /// The blocks that start a run, other than the first.
  std::vector<int> cuts;
  /// Whether they also cut a GEMM that no other is chained to between two transfers, such as the
  /// output projection. Cutting a chain such as the MLP lets its first rows leave early.
  bool cutsLoneGemms = false;

  bool operator==(const Grouping &) const = default;
};

/// The groupings worth timing. The first cuts nothing.
std::vector<Grouping> proposeGroupings(const plan::Variant &variant);

/// Takes a variant whose `after` edges are its complete dependence graph, and keeps them so. Only a
/// group that multiplies arriving rows has gates, and only another, whose rows are sent, announces;
/// all other edges move to a group's first member, or come from its last.
plan::Variant formGroups(const plan::Function &function, plan::Variant variant,
                         const Grouping &grouping, int tp, int spareSms);

} // namespace tpo
