#include "OrderSearch.h"

#include "HappensBefore.h"

#include "llvm/ADT/BitVector.h"
#include "llvm/ADT/DenseSet.h"
#include "llvm/ADT/STLExtras.h"

#include <cmath>
#include <set>

namespace tpo {
namespace {

bool isImplied(const plan::Step &step, const HappensBefore &order) {
  const auto *wait = std::get_if<plan::Wait>(&step.operation);
  return wait && step.after.empty() && llvm::all_of(wait->peers, [&](int peer) {
           const int signal = order.signalOf(wait->flag, peer);
           return signal >= 0 && order.precedesNext(signal, peer, step.lane);
         });
}

/// Keeps the edges that neither the step's lane nor another of its edges implies.
void pruneEdges(plan::Step &step, const HappensBefore &known) {
  llvm::SmallVector<int> kept;
  llvm::sort(step.after, std::greater());
  for (const int earlier : step.after)
    if (earlier >= 0 && !known.precedesNext(earlier, 0, step.lane) &&
        llvm::none_of(
            kept, [&](int later) { return later == earlier || known.precedes(earlier, 0, later); }))
      kept.push_back(earlier);
  step.after.assign(kept.begin(), kept.end());
}

/// Drops the edges and waits that earlier steps imply.
LaneAssignment arrange(const plan::Variant &variant, const std::vector<int> &order, int tp) {
  LaneAssignment result{
      {variant.maxTokens, variant.strategy, variant.blocks, variant.rowAlignment, variant.buffers}};
  std::vector<plan::Step> &steps = result.variant.steps;
  steps.reserve(order.size());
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
  llvm::DenseSet<std::pair<int, int>> heard;
  llvm::BitVector followed(steps.size());
  for (const plan::Step &step : steps) {
    for (const int earlier : step.after)
      followed.set(earlier);
    if (const auto *wait = std::get_if<plan::Wait>(&step.operation))
      for (const int peer : wait->peers)
        heard.insert({wait->flag, tp - peer});
  }
  for (int index = static_cast<int>(steps.size()); index-- > 0;) {
    const auto *signal = std::get_if<plan::Signal>(&steps[index].operation);
    if (!signal || !steps[index].after.empty() || followed.test(index) ||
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
void proposeOrders(const CostModel &model, plan::Variant &variant, Effort effort,
                   std::set<Order> &orders) {
  const plan::Window window = model.evenWindow(variant.maxTokens);
  const ListScheduler scheduler(model.cluster, {model.plan, model.function, variant, window, 0});
  for (auto [index, step] : llvm::enumerate(variant.steps))
    step.lane = scheduler.laneOf(static_cast<int>(index));
  if (effort == Effort::Quick) {
    orders.insert(scheduler.order({}));
    return;
  }
  for (const bool finishBlocksFirst : {false, true})
    for (const bool finishCollectivesFirst : {false, true})
      orders.insert(scheduler.order({finishBlocksFirst, finishCollectivesFirst}));
}

} // namespace

LaneAssignment followOrder(const CostModel &model, const plan::Variant &variant,
                           const std::vector<int> &order) {
  LaneAssignment assignment = arrange(variant, order, model.plan.tp);
  dropUnheardSignals(assignment, model.plan.tp);
  assignment.timing = model.time(assignment.variant, variant.maxTokens);
  return assignment;
}

bool OrderSearch::improveWith(plan::Variant variant, Effort effort) {
  std::set<Order> orders;
  proposeOrders(model, variant, effort, orders);
  if (effort == Effort::Full)
    proposeOrders(slowModel(), variant, effort, orders);

  const double scoreBefore = bestScore;
  for (const Order &order : orders) {
    // First, so that it wins a tie.
    if (!order.races.empty() && effort == Effort::Full) {
      plan::Variant settled = variant;
      for (const auto &[reduce, gemm] : order.races)
        settled.steps[gemm].after.push_back(reduce);
      consider(settled, order.steps);
    }
    consider(variant, order.steps);
  }
  return bestScore < scoreBefore;
}

void OrderSearch::consider(const plan::Variant &variant, const std::vector<int> &order) {
  LaneAssignment assignment = followOrder(model, variant, order);
  const double slowMicros = slowModel().time(assignment.variant, variant.maxTokens).micros;
  const double score = std::lerp(assignment.timing.micros, slowMicros, doubtWeight);
  if (score < bestScore) {
    bestScore = score;
    best = std::move(assignment);
  }
}

} // namespace tpo
