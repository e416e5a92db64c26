// The rules that leave every gradient complete after a backward pass, with nothing counted twice.
// That a call takes all rows alike is the checker's question.
#include "plan/Operands.h"
#include "plan/validate/Rules.h"

#include <bitset>
#include <map>

namespace tpo::plan::rules {
namespace {

/// How a function adds to the gradient of one of its weights.
struct Use {
  /// The weight cannot be frozen.
  bool isRequired = false;
  /// Each rank adds its own rows, and no others.
  bool takesOwnRows = true;
  /// Each rank adds what comes from its own columns, such as its heads.
  bool takesOwnColumns = false;
  std::bitset<maxLanes> lanes;
};
using Uses = std::map<WeightIndex, Use>;

bool isWhole(const WeightShape &shape) {
  return !shape.columns.isSplit() && std::ranges::none_of(shape.parts, &Extent::isSplit);
}

/// Whether a launch takes only the rank's own features of any operand, or a partial sum over them.
bool splitsFeatures(const Function &function, const Variant &variant, const Launch &launch) {
  for (const auto &[index, value] : launch.attributes.entries())
    if (launch.kernel->attributes[index].name == "is_share" && value == AttributeValue(true))
      return true;
  for (size_t index = 0; index < launch.operands.size(); ++index) {
    const View view = launch.operands[index];
    if (!view.isPresent())
      continue;
    if (launch.kernel->operands[index].isWeight()) {
      if (!isWhole(function.weights[view.buffer]))
        return true;
      continue;
    }
    const std::vector<Extent> &parts = shapeOf(function, variant, view.buffer).parts;
    if (view.part == View::allParts ? std::ranges::any_of(parts, &Extent::isSplit)
                                    : parts[view.part].isSplit())
      return true;
  }
  return false;
}

Uses usesOf(const Function &function, const Variant &variant) {
  Uses uses;
  for (const Step &step : variant.steps)
    for (const auto &[weight, source, isOptional, isToVector] :
         operandsOf(step.operation).contributions) {
      Use &use = uses[weight];
      use.isRequired |= !isOptional;
      use.takesOwnRows &= step.rows.shard == 0;
      use.takesOwnColumns |= splitsFeatures(function, variant, std::get<Launch>(step.operation));
      use.lanes.set(step.lane);
    }
  return uses;
}

void checkUse(const Place &place, const Plan &plan, const Weight &weight, const Use &use) {
  const std::string &name = weight.names.front();
  if (weight.gradient == Gradient::None) {
    place.require(!use.isRequired, "it adds to the gradient of '", name, "', which has none");
    return;
  }
  if (plan.tp == 1)
    return;
  const bool isSummed = weight.gradient == Gradient::Summed;
  if (!isWhole(weight.shape))
    place.require(!use.takesOwnRows, "it adds only the rank's own rows to the gradient of '", name,
                  "', which is split");
  else if (use.takesOwnRows || use.takesOwnColumns)
    place.require(isSummed, "each rank adds only its share to the gradient of '", name,
                  "', which must therefore be summed");
  else
    place.require(!isSummed, "each rank adds all of the gradient of '", name,
                  "', which must therefore be local");
}

/// By variant.
using FunctionUses = std::vector<Uses>;

FunctionUses usesOf(const Function &function) {
  FunctionUses all;
  for (const Variant &variant : function.variants) {
    all.push_back(usesOf(function, variant));
    const auto weightOf = [](const Uses::value_type &use) { return use.first; };
    Place("function ", function.name, ", variant ", all.size() - 1)
        .require(std::ranges::equal(all.front(), all.back(), {}, weightOf, weightOf),
                 "it adds to other gradients than variant 0 does");
  }
  return all;
}

void checkBackwardCall(const Place &place, const Plan &plan, const Call &call, const Uses &uses) {
  // The checker orders the steps that name one weight, but cannot know that two names are one.
  std::map<int, std::bitset<maxLanes>> lanesByWeight;
  for (const auto &[index, use] : uses) {
    const Weight &weight = plan.weights[call.weights[index]];
    checkUse(place, plan, weight, use);
    const auto [lanes, isFirst] = lanesByWeight.try_emplace(call.weights[index]);
    lanes->second |= use.lanes;
    place.require(isFirst || lanes->second.count() == 1 || weight.gradient == Gradient::None,
                  "it passes '", weight.names.front(),
                  "' twice, and adds to its gradient on several lanes");
  }
}

void checkWeight(const Place &place, const Plan &plan, const Weight &weight, bool isAddedTo) {
  const WeightShape &shape = weight.shape;
  place.require(isAddedTo, "it has a gradient, but no backward call adds to it");
  if (weight.gradient == Gradient::Summed) {
    place.require(!shape.columns.isSplit() || std::ranges::none_of(shape.parts, &Extent::isSplit),
                  "a weight whose gradient is summed is split by rows or by columns, not both");
    return;
  }
  for (const Extent &part : shape.parts)
    place.require(!part.isSplit() || part.holders(plan.tp) == 1,
                  "ranks hold copies of its heads, so its gradient must be summed");
}

} // namespace

void checkGradients(const Plan &plan) {
  std::vector<FunctionUses> uses;
  uses.reserve(plan.functions.size());
  for (const Function &function : plan.functions)
    uses.push_back(usesOf(function));

  for (size_t index = 0; index < plan.calls.size(); ++index)
    Place("call ", index)
        .require(uses[plan.calls[index].function].front().empty(),
                 "it adds to a gradient, which only a backward call may");

  std::vector<bool> isAddedTo(plan.weights.size());
  for (size_t index = 0; index < plan.backwardCalls.size(); ++index) {
    const Call &call = plan.backwardCalls[index];
    const Place place("backward call ", index, " (", plan.functions[call.function].name, ")");
    for (const Uses &ofVariant : uses[call.function])
      checkBackwardCall(place, plan, call, ofVariant);
    for (const auto &[weight, use] : uses[call.function].front())
      isAddedTo[call.weights[weight]] = true;
  }
  for (size_t index = 0; index < plan.weights.size(); ++index)
    if (const Weight &weight = plan.weights[index]; weight.gradient != Gradient::None)
      checkWeight(Place("weight '", weight.names.front(), "'"), plan, weight, isAddedTo[index]);

  const ArenaBytes least = gradientSumBytes(plan);
  Place("plan").require(plan.scratchBytes >= least.scratch && plan.sharedBytes >= least.shared,
                        "summing its gradients takes at least ", least.scratch, " scratch and ",
                        least.shared, " shared bytes");
}

} // namespace tpo::plan::rules
