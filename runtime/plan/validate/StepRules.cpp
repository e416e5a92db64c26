// The rules that all kinds of step share: lanes, edges, rows and views.
#include "plan/Operands.h"
#include "plan/validate/StepScope.h"

#include <bitset>
#include <map>
#include <utility>

namespace tpo::plan::rules {
namespace {

void checkView(const StepScope &scope, View view) {
  const Shape &shape = scope.shapeOf(view.buffer);
  if (view.part != View::allParts)
    scope.place.requireIndex("part", view.part, shape.parts.size());
  scope.requireHoldsRows(view.buffer);
}

/// The kernel takes the n-th row of each buffer to be the same token.
void checkBackToBack(const StepScope &scope, std::span<const int> buffers) {
  const Rows rows = scope.step.rows;
  const bool isOneBlock = rows.block != Rows::allBlocks || scope.variant.blocks.size() == 1;
  const bool isOneShard = rows.shard != Rows::allShards;
  if (scope.plan.tp == 1 || (isOneBlock && isOneShard))
    return;
  for (const int buffer : buffers) {
    const RowSpace order = scope.orderOf(buffer);
    if (isOneBlock)
      scope.place.require(order != RowSpace::Tokens,
                          "a block's rows do not lie back to back in buffer ", buffer,
                          ", which is in token order");
    else if (isOneShard)
      scope.place.require(order == RowSpace::Shard,
                          "a shard's blocks do not lie back to back in buffer ", buffer);
    else
      scope.place.require(order == scope.orderOf(buffers.front()), "buffers ", buffers.front(),
                          " and ", buffer, " hold the window's rows in different orders");
  }
}

void checkKernel(const StepScope &scope, const Operands &operands) {
  const Place &place = scope.place;
  const int shard = scope.step.rows.shard;
  place.require(shard != Rows::receiverShard, "only a send has a receiver's rows");
  if (shard != Rows::allShards)
    place.requireIndex("shard", shard, scope.plan.tp);

  std::vector<int> buffers;
  for (const View view : operands.reads) {
    checkView(scope, view);
    buffers.push_back(view.buffer);
  }
  for (const View view : operands.writes) {
    checkView(scope, view);
    place.require(!scope.isArgument(view.buffer) || scope.function.arguments[view.buffer].isResult,
                  "it writes argument ", view.buffer, ", which is not a result");
    buffers.push_back(view.buffer);
  }
  if (operands.inbox)
    buffers.push_back(*operands.inbox);
  std::erase_if(buffers,
                [&](int buffer) { return scope.shapeOf(buffer).space == RowSpace::Single; });
  if (operands.needsRowsBackToBack)
    checkBackToBack(scope, buffers);
}

void checkStep(const StepScope &scope) {
  const Step &step = scope.step;
  if (step.rows.block != Rows::allBlocks)
    scope.place.requireIndex("block", step.rows.block, scope.variant.blocks.size());
  scope.place.require(step.lane == computeLane || !needsComputeLane(step.operation),
                      "GEMMs and attention run on lane ", computeLane, ", not lane ", step.lane);
  std::visit(Overloaded{[&](const Launch &) {
                          checkKernel(scope, operandsOf(step.operation));
                          checkLaunch({scope});
                        },
                        [&](const auto &message) { check(scope, message); }},
             step.operation);
}

void checkAfter(const Place &place, const Variant &variant, size_t index) {
  const Step &step = variant.steps[index];
  for (const int earlier : step.after) {
    place.require(earlier >= 0 && std::cmp_less(earlier, index), "it comes after step ", earlier,
                  ", which is not an earlier step");
    place.require(variant.steps[earlier].lane != step.lane, "it comes after step ", earlier,
                  ", which is on its own lane");
  }
}

} // namespace

void checkSteps(const Place &place, const Plan &plan, const Function &function,
                const Variant &variant) {
  std::map<int, std::bitset<maxRanks>> peersByRaisedFlag;
  std::optional<int> collectiveLane;
  for (size_t index = 0; index < variant.steps.size(); ++index) {
    const Step &step = variant.steps[index];
    const Place stepPlace = placeOf(place, variant, static_cast<int>(index));
    stepPlace.requireIndex("lane", step.lane, maxLanes);
    checkAfter(stepPlace, variant, index);
    checkStep({stepPlace, plan, function, variant, step});
    // Their barriers share one counter.
    if (isAnyOf<Collective>(step.operation)) {
      collectiveLane = collectiveLane.value_or(step.lane);
      stepPlace.require(step.lane == *collectiveLane,
                        "a variant's collectives run on one lane, here ", *collectiveLane,
                        ", not lane ", step.lane);
    }
    if (const auto *signal = std::get_if<Signal>(&step.operation))
      for (const int peer : signal->peers) {
        std::bitset<maxRanks> &raised = peersByRaisedFlag[signal->flag];
        stepPlace.require(!raised[peer], "flag ", signal->flag, " is already raised for peer ",
                          peer);
        raised.set(peer);
      }
  }
}

} // namespace tpo::plan::rules
