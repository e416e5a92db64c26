#include "Merging.h"

#include "OrderSearch.h"
#include "kernels/experts/Experts.h"
#include "kernels/gemm/Gemm.h"
#include "plan/fusion/Adapter.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/Sequence.h"

namespace tpo {
namespace {

bool isWeightGradient(const plan::Step &step) {
  return traitsOf(step.operation).kind == plan::KernelClass::Gemm && !isGemm(step.operation) &&
         !adapterOf(step.operation) && kernels::groupedMlpOf(step.operation) == nullptr;
}

bool isMergeable(const plan::Operation &operation) {
  // A row count applies to each step by itself.
  return isGemm(operation) || adapterOf(operation) ||
         launchOf(kernels::scaledGemm, operation) != nullptr ||
         kernels::groupedMlpOf(operation) != nullptr ||
         (traitsOf(operation).isElementWise &&
          !std::get<plan::Launch>(operation).rowCount.isPresent());
}

/// The first of each run of steps that give one kernel every block in turn.
llvm::SmallVector<int> findRuns(const plan::Variant &variant,
                                llvm::function_ref<bool(int)> isWanted) {
  const std::vector<plan::Step> &steps = variant.steps;
  const auto blocks = static_cast<int>(variant.blocks.size());
  llvm::SmallVector<int> runs;
  for (int first = 0; first + blocks <= std::ssize(steps); ++first)
    if (isWanted(first) && llvm::all_of(llvm::seq(blocks), [&](int turn) {
          const plan::Step &step = steps[first + turn];
          const auto &traits = traitsOf(step.operation);
          // Only a kernel that takes runs can take all blocks of one shard from any buffer.
          const int shard = traits.rowMode == plan::RowMode::Runs ? steps[first].rows.shard
                                                                  : plan::Rows::allShards;
          return step.rows ==
                     plan::Rows{traits.takesLastBlockFirst ? blocks - 1 - turn : turn, shard} &&
                 step.operation == steps[first].operation;
        }))
      runs.push_back(first);
  return runs;
}

llvm::SmallVector<int> findRuns(const plan::Variant &variant) {
  const bool hasCover = hasWeightGradients(variant);
  return findRuns(variant, [&](int first) {
    const plan::Step &step = variant.steps[first];
    return isAttention(step) || (hasCover && isMergeable(step.operation));
  });
}

Merged merge(const plan::Variant &variant, llvm::ArrayRef<int> runs) {
  Merged merged{variant};
  std::vector<plan::Step> &steps = merged.variant.steps;
  steps.clear();
  std::vector<int> newIndex;
  while (newIndex.size() < variant.steps.size()) {
    const auto first = static_cast<int>(newIndex.size());
    const size_t count = llvm::is_contained(runs, first) ? variant.blocks.size() : 1;
    plan::Step step = variant.steps[first];
    step.after.clear();
    if (count > 1)
      step.rows.block = plan::Rows::allBlocks;
    for (const plan::Step &member : llvm::ArrayRef(variant.steps).slice(first, count))
      for (const int earlier : member.after)
        if (earlier < first && !llvm::is_contained(step.after, newIndex[earlier]))
          step.after.push_back(newIndex[earlier]);
    newIndex.insert(newIndex.end(), count, static_cast<int>(steps.size()));
    steps.push_back(std::move(step));
    merged.origins.push_back(first);
  }
  return merged;
}

} // namespace

bool isAttention(const plan::Step &step) {
  return traitsOf(step.operation).kind == plan::KernelClass::Attention;
}

bool hasWeightGradients(const plan::Variant &variant) {
  return llvm::any_of(variant.steps, isWeightGradient);
}

bool canMergeBlocks(const plan::Variant &variant) {
  return variant.blocks.size() > 1 &&
         (hasWeightGradients(variant) || llvm::any_of(variant.steps, isAttention));
}

LaneAssignment mergeBlocks(const CostModel &model, const plan::Variant &variant, Effort effort) {
  OrderSearch orders(model);
  llvm::SmallVector<int> chosen;
  Merged best = merge(variant, chosen);
  orders.improveWith(best.variant, Effort::Quick);
  // From the end, where the most weight gradients are ready to fill the gaps.
  const llvm::SmallVector<int> runs = findRuns(variant);
  for (const int run : llvm::reverse(runs)) {
    chosen.push_back(run);
    if (Merged trial = merge(variant, chosen); orders.improveWith(trial.variant, Effort::Quick))
      best = std::move(trial);
    else
      chosen.pop_back();
  }
  if (effort == Effort::Full)
    orders.improveWith(best.variant, effort);

  LaneAssignment assignment = std::move(orders).takeBest();
  for (int &origin : assignment.origins)
    origin = best.origins[origin];
  return assignment;
}

Merged mergeAllBut(const plan::Variant &variant, llvm::function_ref<bool(int)> isLeftOut) {
  if (variant.blocks.size() == 1)
    return merge(variant, {});
  return merge(variant, findRuns(variant, [&](int first) {
                 const plan::Operation &operation = variant.steps[first].operation;
                 return !isLeftOut(first) &&
                        (isMergeable(operation) || isAttention(variant.steps[first]) ||
                         traitsOf(operation).rowMode == plan::RowMode::Runs);
               }));
}

plan::Variant withAllMerged(const plan::Variant &variant) {
  return merge(variant, findRuns(variant)).variant;
}

} // namespace tpo
