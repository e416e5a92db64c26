// A backward region inherits the blocks of its forward one, but needs fewer cuts: weight gradients
// hide some of its transfers. A kernel beside such a transfer can take all blocks in one step.
// So can a flow's attention, where its blocks would leave most SMs idle.
#pragma once

#include "Lanes.h"

#include "llvm/ADT/STLFunctionalExtras.h"

namespace tpo {

bool isAttention(const plan::Step &step);
bool hasWeightGradients(const plan::Variant &variant);

/// Whether a variant, as `assignLanes` takes it, has several blocks and a weight gradient or
/// attention.
bool canMergeBlocks(const plan::Variant &variant);

/// `assignLanes` for such a variant. Merges each kernel that is faster that way.
LaneAssignment mergeBlocks(const CostModel &model, const plan::Variant &variant, Effort effort);

/// With every kernel merged that can be, which leaves the least to compute.
plan::Variant withAllMerged(const plan::Variant &variant);

struct Merged {
  plan::Variant variant;
  /// For each of its steps, the index of the first that it stands for.
  std::vector<int> origins;
};

/// Also merges kernels that take runs. `isLeftOut` is asked about a kernel's step for block 0.
Merged mergeAllBut(const plan::Variant &variant, llvm::function_ref<bool(int)> isLeftOut);

} // namespace tpo
