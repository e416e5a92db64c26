#include "plan/validate/Validate.h"

#include "plan/Limits.h"
#include "plan/Plan.h"
#include "plan/serial/SerialPlan.h"
#include "plan/validate/Rules.h"

namespace tpo::plan {
namespace {

using namespace rules;

void checkHeader(const Plan &plan) {
  const Place place("plan");
  place.requireName(plan.model);
  place.requireName(plan.cluster);
  place.require(plan.dtype != DType::I32, "its dtype must be bf16, f16 or f32");
  place.requireWithin("tp", plan.tp, 1, maxRanks);
  place.requireWithin("max_tokens", plan.maxTokens, 1, limits::tokens);
  // An even split then fits one window, and no batch needs more than tp of them.
  place.requireWithin("max_shard_rows", plan.maxShardRows,
                      evenShare(plan.maxTokens, plan.tp, 0).count, limits::tokens);
  place.requireWithin("scratch_bytes", plan.scratchBytes, 0, limits::memoryBytes);
  place.requireWithin("shared_bytes", plan.sharedBytes, 0, limits::memoryBytes);
  place.requireCount("tensors", plan.tensors.size(), 0, limits::listLength);
  place.requireCount("weights", plan.weights.size(), 0, limits::listLength);
  place.requireCount("functions", plan.functions.size(), 1, limits::functions);
  place.requireCount("calls", plan.calls.size(), 1, limits::listLength);
  place.requireCount("backward calls", plan.backwardCalls.size(), 0, limits::listLength);
  place.requireCount("GEMM choices", plan.gemmChoices.size(), 0, limits::listLength);
  for (const GemmChoice &choice : plan.gemmChoices) {
    place.requireName(choice.algorithm);
    place.requireWithin("a GEMM choice's least_rows", choice.leastRows, 1, choice.mostRows);
  }
}

void checkVariant(const Place &place, const Plan &plan, const Function &function,
                  const Variant &variant) {
  place.require(isStrategyName(variant.strategy), "its strategy has a malformed name; ",
                strategyNameRule);
  place.requireCount("blocks", variant.blocks.size(), 1, limits::blocks);
  for (const int64_t share : variant.blocks)
    place.requireWithin("a block's share", share, 1, limits::blockShare);
  place.requireWithin("row_alignment", variant.rowAlignment, 1, limits::tokens);
  place.requireCount("buffers", variant.buffers.size(), 0, limits::buffers);
  place.requireCount("steps", variant.steps.size(), 0, limits::steps);
  for (size_t index = 0; index < variant.buffers.size(); ++index) {
    const Buffer &buffer = variant.buffers[index];
    const Place bufferPlace =
        place.inside("buffer ", function.arguments.size() + index).at(&Fault::buffer, index);
    checkShape(bufferPlace, buffer.shape, plan.tp);
    bufferPlace.require(buffer.shape.space != RowSpace::Single, "only an argument is a single row");
    checkPlacement(bufferPlace, plan, buffer.arena, buffer.offsetBytes,
                   plan.bytesOf(variant, buffer.shape));
  }
  checkSteps(place, plan, function, variant);
  checkGroups(place, plan, function, variant);
  checkBlockTurns(place, variant);
}

/// Such a function takes the batch as one window, whose shards can outgrow a shard buffer.
void checkWholeBatchFunction(const Place &place, const Function &function) {
  for (const Argument &argument : function.arguments)
    place.require(argument.shape.space == RowSpace::Tokens ||
                      argument.shape.space == RowSpace::Single,
                  "a function over the whole batch takes its arguments in token order");
  for (const Variant &variant : function.variants) {
    place.require(variant.blocks.size() == 1, "a function over the whole batch has one block, not ",
                  variant.blocks.size());
    for (const Buffer &buffer : variant.buffers)
      place.require(
          buffer.shape.space == RowSpace::Tokens || buffer.shape.space == RowSpace::Blocks,
          "a function over the whole batch has no ", toString(buffer.shape.space), " buffers");
  }
}

void checkFunction(const Plan &plan, size_t number) {
  const Function &function = plan.functions[number];
  Place("plan").requireName(function.name);
  const Place place = Place("function ", function.name).at(&Fault::function, number);
  place.requireCount("arguments", function.arguments.size(), 1, limits::arguments);
  place.requireCount("weights", function.weights.size(), 0, limits::arguments);
  place.requireCount("variants", function.variants.size(), 1, limits::variants);
  for (size_t index = 0; index < function.arguments.size(); ++index)
    checkPassedShape(place.inside("argument ", index), function.arguments[index].shape, plan.tp);
  for (size_t index = 0; index < function.weights.size(); ++index)
    checkShape(place.inside("weight ", index), function.weights[index], plan.tp);
  if (!function.isRowWise())
    checkWholeBatchFunction(place, function);

  int64_t servedTokens = 0;
  for (size_t index = 0; index < function.variants.size(); ++index) {
    const Variant &variant = function.variants[index];
    const Place variantPlace = place.inside("variant ", index).at(&Fault::variant, index);
    variantPlace.requireWithin("max_tokens", variant.maxTokens, servedTokens + 1, plan.maxTokens);
    servedTokens = variant.maxTokens;
    checkVariant(variantPlace, plan, function, variant);
  }
  place.require(servedTokens == plan.maxTokens, "its variants stop at ", servedTokens,
                " tokens, short of the capacity of ", plan.maxTokens);
}

void checkSerialSchedule(const Plan &plan) try {
  if (const std::optional<Plan> serial = serialPlanOf(plan))
    validate(*serial);
} catch (const Error &error) {
  throw Error(error.kind(), "in the serial schedule, ", error.what());
}

void checkProgram(const Plan &plan) {
  checkHeader(plan);
  checkTensors(plan);
  checkWeights(plan);
  for (size_t index = 0; index < plan.functions.size(); ++index)
    checkFunction(plan, index);
  checkCalls(plan);
  checkGradients(plan);
}

} // namespace

void validate(const Plan &plan) {
  checkProgram(plan);
  Place("plan").requireCount("flows", plan.flows.size(), 0, plan.isFlowing ? 0 : 1);
  for (const Plan &flow : plan.flows) {
    try {
      validate(flow);
    } catch (const FaultError &error) {
      throw FaultError(error.fault.inFlow());
    }
    checkFlow(plan, flow);
  }
  if (plan.reference)
    checkReference(plan, *plan.reference);
  checkSerialSchedule(plan);
}

} // namespace tpo::plan
