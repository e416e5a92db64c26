#include "Lanes.h"

#include "Merging.h"
#include "OrderSearch.h"
#include "Scheduling/Fusion/Direct.h"
#include "Scheduling/Fusion/Grouping.h"
#include "Scheduling/Fusion/MultiGemm.h"
#include "kernels/gemm/Gemm.h"
#include "plan/fusion/Adapter.h"
#include "plan/fusion/Direct.h"
#include "tpo/Simulator/FusedCost.h"

#include "llvm/ADT/STLExtras.h"

#include <numeric>

namespace tpo {
namespace {

plan::Variant withoutGroups(plan::Variant variant) {
  for (plan::Step &step : variant.steps)
    if (auto *launch = std::get_if<plan::Launch>(&step.operation)) {
      launch->joinsPrevious = false;
      launch->spareSms = 0;
    }
  return variant;
}

plan::Variant withGroups(const CostModel &model, const plan::Variant &variant,
                         const Grouping &grouping) {
  return formGroups(model.function, withoutGroups(variant), grouping, model.plan.tp,
                    static_cast<int>(model.cluster.fused.spareSms));
}

/// Improves the cuts of one role at a time, since trying every combination would take too long.
class GroupingSearch {
public:
  GroupingSearch(const CostModel &model, const plan::Variant &variant)
      : model(model), variant(variant), orders(model), grouped(withGroups(model, variant, {})) {
    orders.improveWith(grouped, Effort::Quick);
  }

  LaneAssignment run(Effort effort) && {
    for (const GemmRole role : gemmRoles)
      for (Cuts &cuts : proposeCuts(variant, role))
        attempt(role, std::move(cuts));
    if (effort == Effort::Full) {
      for (const GemmRole role : gemmRoles)
        for (int block = 1; block < std::min(std::ssize(variant.blocks), mostRefinedBlocks);
             ++block)
          attempt(role, toggled(grouping[role], block));
      orders.improveWith(std::move(grouped), Effort::Full);
    }
    return std::move(orders).takeBest();
  }

private:
  /// Each attempt takes longer the more blocks there are, so only this many get one.
  static constexpr ptrdiff_t mostRefinedBlocks = 16;

  static Cuts toggled(Cuts cuts, int block) {
    if (llvm::is_contained(cuts, block))
      llvm::erase(cuts, block);
    else
      cuts.push_back(block);
    return cuts;
  }

  void attempt(GemmRole role, Cuts cuts) {
    Grouping trial = grouping;
    trial[role] = std::move(cuts);
    plan::Variant regrouped = withGroups(model, variant, trial);
    if (regrouped == grouped || plan::fusedGroupsOf(regrouped).empty() ||
        !orders.improveWith(regrouped, Effort::Quick))
      return;
    grouping = std::move(trial);
    grouped = std::move(regrouped);
  }

  const CostModel &model;
  const plan::Variant &variant;
  OrderSearch orders;
  /// The best so far, and the variant that it gives.
  Grouping grouping;
  plan::Variant grouped;
};

} // namespace

plan::Window CostModel::evenWindow(int64_t tokens) const {
  const std::vector<int64_t> shards = plan::evenShards(tokens, plan.tp);
  plan::Window window;
  plan::WindowCursor(shards, plan.maxShardRows).next(window);
  return window;
}

Timing CostModel::time(const plan::Variant &variant, int64_t tokens) const {
  return simulateVariant(cluster, plan, function, variant, plan::evenShards(tokens, plan.tp));
}

LaneAssignment assignLanes(const CostModel &model, const plan::Variant &variant, Effort effort) {
  if (plan::isDirect(model.plan, variant))
    return formDirectKernels(model, variant, effort);
  if (llvm::none_of(variant.steps, [](const plan::Step &step) {
        return std::holds_alternative<plan::Send>(step.operation);
      })) {
    std::vector<int> unchanged(variant.steps.size());
    std::iota(unchanged.begin(), unchanged.end(), 0);
    return followOrder(model, variant, unchanged);
  }

  if (variant.strategy == plan::strategies::fused && !whyNotFusable(model, variant))
    return canFormMultiGemm(variant) ? formMultiGemm(model, variant)
                                     : GroupingSearch(model, variant).run(effort);
  if (canMergeBlocks(variant))
    return mergeBlocks(model, withoutGroups(variant), effort);
  OrderSearch orders(model);
  orders.improveWith(withoutGroups(variant), effort);
  return std::move(orders).takeBest();
}

double leastMicros(const CostModel &model, const plan::Variant &variant) {
  if (plan::isDirect(model.plan, variant))
    return 0;
  if (variant.strategy != plan::strategies::fused) {
    const Timing timing =
        model.time(canMergeBlocks(variant) ? withAllMerged(variant) : variant, variant.maxTokens);
    return std::max(timing.computeMicros, timing.transferMicros);
  }
  // A multi-GEMM kernel has one order, which costs no more to find than a bound would.
  if (canFormMultiGemm(variant))
    return 0;
  // The rest allows for row kernels that run under the groups.
  constexpr double serialShare = 0.95;
  const Timing timing = model.time(withGroups(model, variant, {}), variant.maxTokens);
  return std::max(serialShare * timing.computeMicros, timing.transferMicros);
}

std::optional<std::string> whyNotFusable(const CostModel &model, const plan::Variant &variant) {
  for (const plan::Step &step : variant.steps)
    if (isGemm(step.operation) && gemmOf(step.operation).transposesWeight)
      return inputGradientsNotFusable;
  for (const plan::Step &step : variant.steps)
    if (traitsOf(step.operation).runsEngineCode)
      return "a custom call could deadlock with a kernel that spins on a flag";
  for (const plan::Step &step : variant.steps)
    if (launchOf(kernels::scaledGemm, step.operation) != nullptr || adapterOf(step.operation))
      return "the fused kernel does not add an adapter's result";
  const plan::Window window = model.evenWindow(variant.maxTokens);
  // Ranks differ only in whether they take a remainder, as the first do.
  for (const int rank : {0, model.plan.tp - 1})
    for (const plan::Step &step : variant.steps)
      if (isGemm(step.operation))
        if (auto reason =
                whyNotFusable(model.cluster, {model.plan, model.function, variant, window, rank},
                              gemmOf(step.operation)))
          return reason;
  if (variant.blocks.size() == 1 && model.plan.tp > plan::Gemm::maxGroupSize)
    return "the fused kernel takes one block from at most " +
           std::to_string(plan::Gemm::maxGroupSize) + " ranks";
  return std::nullopt;
}

} // namespace tpo
