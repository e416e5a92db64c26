#include "Lanes.h"

#include "Grouping.h"
#include "HappensBefore.h"
#include "ListScheduler.h"
#include "tpo/Simulator/FusedCost.h"

#include "llvm/ADT/STLExtras.h"

#include <limits>
#include <numeric>
#include <set>

namespace tpo {
namespace {

/// An order that just fits the nominal link stalls at every wait once transfers run a little late,
/// as they do on real links and with real skew. So orders are also made and judged for a slow link.
constexpr double slowLinkScale = 0.75;
constexpr double slowLinkWeight = 0.5;

bool isImplied(const plan::Step &step, const HappensBefore &order) {
  const auto *wait = std::get_if<plan::Wait>(&step.operation);
  return wait && step.after.empty() && llvm::all_of(wait->peers, [&](int peer) {
           const int signal = order.signalOf(wait->flag, peer);
           return signal >= 0 && order.precedesNext(signal, peer, step.lane);
         });
}

/// Keeps the edges that neither the step's lane nor another of its edges implies.
void pruneEdges(plan::Step &step, const HappensBefore &known) {
  std::vector<int> kept;
  llvm::sort(step.after, std::greater());
  for (const int earlier : step.after)
    if (earlier >= 0 && !known.precedesNext(earlier, 0, step.lane) &&
        llvm::none_of(
            kept, [&](int later) { return later == earlier || known.precedes(earlier, 0, later); }))
      kept.push_back(earlier);
  step.after = std::move(kept);
}

/// Lists the steps of `variant` in `order`, less the edges and waits that earlier steps imply.
LaneAssignment arrange(const plan::Variant &variant, const std::vector<int> &order, int tp) {
  LaneAssignment result{
      {variant.maxTokens, variant.strategy, variant.blocks, variant.rowAlignment, variant.buffers}};
  std::vector<plan::Step> &steps = result.variant.steps;
  HappensBefore known(tp);
  // A dropped wait is stood in for by the step before it on its lane.
  std::vector<int> newIndex(variant.steps.size(), -1);
  std::vector<int> lastOnLane(plan::maxLanes, -1);
  for (const int origin : order) {
    plan::Step step = variant.steps[origin];
    for (int &earlier : step.after)
      earlier = newIndex[earlier];
    pruneEdges(step, known);

    int &last = lastOnLane[step.lane];
    if (!isImplied(step, known)) {
      last = static_cast<int>(steps.size());
      known.append(step);
      steps.push_back(std::move(step));
      result.origins.push_back(origin);
    }
    newIndex[origin] = last;
  }
  return result;
}

/// Once a wait has gone, nothing may be left that listens to its signal.
void dropUnheardSignals(LaneAssignment &assignment, int tp) {
  std::vector<plan::Step> &steps = assignment.variant.steps;
  std::set<std::pair<int, int>> heard;
  std::set<int> followed;
  for (const plan::Step &step : steps) {
    followed.insert(step.after.begin(), step.after.end());
    if (const auto *wait = std::get_if<plan::Wait>(&step.operation))
      for (const int peer : wait->peers)
        heard.emplace(wait->flag, tp - peer);
  }
  for (int index = static_cast<int>(steps.size()); index-- > 0;) {
    const auto *signal = std::get_if<plan::Signal>(&steps[index].operation);
    if (!signal || !steps[index].after.empty() || followed.contains(index) ||
        llvm::any_of(signal->peers, [&](int peer) { return heard.contains({signal->flag, peer}); }))
      continue;
    steps.erase(steps.begin() + index);
    assignment.origins.erase(assignment.origins.begin() + index);
    for (plan::Step &later : llvm::drop_begin(steps, index))
      for (int &earlier : later.after)
        earlier -= earlier > index ? 1 : 0;
  }
}

LaneAssignment follow(const CostModel &model, const plan::Variant &variant,
                      const std::vector<int> &order) {
  LaneAssignment assignment = arrange(variant, order, model.plan.tp);
  dropUnheardSignals(assignment, model.plan.tp);
  assignment.timing = model.time(assignment.variant, variant.maxTokens);
  return assignment;
}

/// Keeps the best of the orders that it is asked to try.
class OrderSearch {
public:
  explicit OrderSearch(const CostModel &model)
      : model(model), congested(model.cluster), slowModel{congested, model.plan, model.function} {
    congested.linkScale *= slowLinkScale;
  }

  /// Tries the orders that suit the cluster's link, and if `isThorough`, all that suit a slow one.
  /// Returns whether one is the best so far.
  bool improveWith(plan::Variant variant, bool isThorough) {
    std::set<std::vector<int>> orders;
    propose(model, variant, isThorough, orders);
    if (isThorough)
      propose(slowModel, variant, isThorough, orders);

    const double scoreBefore = bestScore;
    for (const std::vector<int> &order : orders) {
      LaneAssignment assignment = follow(model, variant, order);
      const double score =
          assignment.timing.micros +
          (slowLinkWeight * slowModel.time(assignment.variant, variant.maxTokens).micros);
      if (score < bestScore) {
        bestScore = score;
        best = std::move(assignment);
      }
    }
    return bestScore < scoreBefore;
  }

  LaneAssignment best;

private:
  /// Also sets the lanes of `variant`.
  static void propose(const CostModel &model, plan::Variant &variant, bool isThorough,
                      std::set<std::vector<int>> &orders) {
    const plan::Window window = model.evenWindow(variant.maxTokens);
    const ListScheduler scheduler(model.cluster, {model.plan, model.function, variant, window, 0});
    for (auto [index, step] : llvm::enumerate(variant.steps))
      step.lane = scheduler.laneOf(static_cast<int>(index));
    for (const bool finishBlocksFirst : {false, true})
      for (const bool finishCollectivesFirst : {false, true})
        if (isThorough || (!finishBlocksFirst && finishCollectivesFirst))
          orders.insert(scheduler.order({finishBlocksFirst, finishCollectivesFirst}));
  }

  const CostModel &model;
  Cluster congested;
  CostModel slowModel;
  double bestScore = std::numeric_limits<double>::infinity();
};

plan::Variant withoutGroups(plan::Variant variant) {
  for (plan::Step &step : variant.steps)
    if (auto *gemm = std::get_if<plan::Gemm>(&step.operation))
      *gemm = {gemm->input, gemm->weight, gemm->bias, gemm->output};
  return variant;
}

plan::Variant withGroups(const CostModel &model, const plan::Variant &variant,
                         const Grouping &grouping) {
  return formGroups(model.function, withoutGroups(variant), grouping, model.plan.tp,
                    static_cast<int>(model.cluster.fused.spareSms));
}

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

LaneAssignment assignLanes(const CostModel &model, const plan::Variant &variant) {
  if (llvm::none_of(variant.steps, [](const plan::Step &step) {
        return std::holds_alternative<plan::Send>(step.operation);
      })) {
    std::vector<int> unchanged(variant.steps.size());
    std::iota(unchanged.begin(), unchanged.end(), 0);
    return follow(model, variant, unchanged);
  }

  OrderSearch search(model);
  if (variant.strategy != plan::Strategy::Fused || findFusionObstacle(model, variant)) {
    search.improveWith(withoutGroups(variant), /*isThorough=*/true);
    return std::move(search.best);
  }
  plan::Variant promising;
  for (const Grouping &grouping : proposeGroupings(variant))
    if (plan::Variant grouped = withGroups(model, variant, grouping);
        search.improveWith(grouped, /*isThorough=*/false))
      promising = std::move(grouped);
  search.improveWith(std::move(promising), /*isThorough=*/true);
  return std::move(search.best);
}

double leastMicros(const CostModel &model, const plan::Variant &variant) {
  if (variant.strategy != plan::Strategy::Fused)
    return model.time(variant, variant.maxTokens).computeMicros;
  return model.time(withGroups(model, variant, {}), variant.maxTokens).computeMicros;
}

std::optional<std::string> findFusionObstacle(const CostModel &model,
                                              const plan::Variant &variant) {
  const plan::Window window = model.evenWindow(variant.maxTokens);
  // Ranks differ only in whether they take a remainder, as the first do.
  for (const int rank : {0, model.plan.tp - 1})
    for (const plan::Step &step : variant.steps)
      if (const auto *gemm = std::get_if<plan::Gemm>(&step.operation))
        if (auto obstacle = findFusionObstacle(
                model.cluster, {model.plan, model.function, variant, window, rank}, *gemm))
          return obstacle;
  if (variant.blocks.size() == 1 && model.plan.tp > plan::Gemm::maxGroupSize)
    return "the fused kernel takes one block from at most " +
           std::to_string(plan::Gemm::maxGroupSize) + " ranks";
  return std::nullopt;
}

} // namespace tpo
