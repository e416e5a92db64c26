#include "Lanes.h"

#include "HappensBefore.h"
#include "ListScheduler.h"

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

/// Adds the orders that suit the model's cluster, and sets the lanes of `variant`.
void proposeOrders(const CostModel &model, plan::Variant &variant,
                   std::set<std::vector<int>> &orders) {
  const std::vector<int64_t> shards = plan::evenShards(variant.maxTokens, model.plan.tp);
  plan::Window window;
  plan::WindowCursor(shards, model.plan.maxShardRows).next(window);
  const ListScheduler scheduler(model.cluster, {model.plan, model.function, variant, window, 0});
  for (auto [index, step] : llvm::enumerate(variant.steps))
    step.lane = scheduler.laneOf(static_cast<int>(index));
  for (const bool finishBlocksFirst : {false, true})
    for (const bool finishCollectivesFirst : {false, true})
      orders.insert(scheduler.order({finishBlocksFirst, finishCollectivesFirst}));
}

LaneAssignment follow(const CostModel &model, const plan::Variant &variant,
                      const std::vector<int> &order) {
  LaneAssignment assignment = arrange(variant, order, model.plan.tp);
  dropUnheardSignals(assignment, model.plan.tp);
  assignment.timing = model.time(assignment.variant, variant.maxTokens);
  return assignment;
}

} // namespace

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

  Cluster congested = model.cluster;
  congested.linkScale *= slowLinkScale;
  const CostModel slowModel{congested, model.plan, model.function};
  plan::Variant onLanes = variant;
  std::set<std::vector<int>> orders;
  proposeOrders(model, onLanes, orders);
  proposeOrders(slowModel, onLanes, orders);

  LaneAssignment best;
  double bestScore = std::numeric_limits<double>::infinity();
  for (const std::vector<int> &order : orders) {
    LaneAssignment assignment = follow(model, onLanes, order);
    const double score =
        assignment.timing.micros +
        (slowLinkWeight * slowModel.time(assignment.variant, variant.maxTokens).micros);
    if (score < bestScore) {
      bestScore = score;
      best = std::move(assignment);
    }
  }
  return best;
}

} // namespace tpo
