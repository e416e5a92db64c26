// The rules that let a flowing program take its plan's place. Those of its own steps and calls are
// any plan's.
#include "plan/Head.h"
#include "plan/Limits.h"
#include "plan/flow/Flow.h"
#include "plan/validate/Rules.h"

namespace tpo::plan::rules {
namespace {

using Role = Tensor::Role;

void checkServedTokens(const Place &place, const Plan &flow) {
  place.requireCount("ranges that it serves", flow.servedTokens.size(), 1, limits::variants);
  int64_t next = 1;
  for (const Range range : flow.servedTokens) {
    place.requireWithin("a range's from_tokens", range.begin, next, flow.maxTokens);
    place.requireWithin("a range's up_to_tokens", range.end() - 1, range.begin, flow.maxTokens);
    next = range.end();
  }
}

bool isReadByBackward(const Plan &plan, int tensor) {
  return std::ranges::any_of(plan.backwardCalls, [&](const Call &call) {
    return std::ranges::count(call.arguments, tensor) > 0;
  });
}

void checkCallersTensors(const Place &place, const Plan &plan, const Plan &flow) {
  for (const Role role : {Role::Input, Role::Output, Role::OutputGradient, Role::InputGradient}) {
    const std::vector<int> own = flow.tensorsWith(role);
    const std::vector<int> theirs = plan.tensorsWith(role);
    place.require(own.size() == theirs.size(), "it has ", own.size(), " tensors of the role ",
                  toString(role), ", but the plan has ", theirs.size());
    for (size_t index = 0; index < own.size(); ++index) {
      const Tensor &tensor = flow.tensors[own[index]];
      const Tensor &other = plan.tensors[theirs[index]];
      place.require(tensor.name == other.name && tensor.shape == other.shape, "tensor ", own[index],
                    " differs from the plan's ", toString(role), " '", other.name, "'");
      place.require(tensor.shape.space != RowSpace::Shard ||
                        std::ranges::none_of(tensor.shape.parts, &Extent::isSplit),
                    "the rows of '", tensor.name,
                    "' move between ranks, so its columns cannot be split");
      place.require(!isReadByBackward(flow, own[index]) || isReadByBackward(plan, theirs[index]),
                    "its backward pass reads '", tensor.name, "', and the plan's does not");
    }
  }
}

void checkHead(const Place &place, const Plan &plan, const Plan &flow) {
  const std::optional<Head> theirs = findHead(plan);
  const std::optional<Head> own = findHead(flow);
  place.require(!theirs ||
                    (own && flow.tensors[own->logits].name == plan.tensors[theirs->logits].name),
                "the plan ends in a head, so its last call must be the same head");
}

} // namespace

void checkFlow(const Plan &plan, const Plan &flow) {
  const Place place("flow");
  place.require(flow.isFlowing && flow.tp == plan.tp && flow.dtype == plan.dtype &&
                    flow.weights == plan.weights,
                "it must have the plan's tp, dtype and weights");
  place.require(flow.isTraining() == plan.isTraining(),
                "it has backward calls if, and only if, the plan has");
  place.requireWithin("max_tokens", flow.maxTokens, 1, plan.maxTokens);
  checkServedTokens(place, flow);
  checkCallersTensors(place, plan, flow);
  checkHead(place, plan, flow);
  const ArenaBytes least = flowArenaBytes(flow);
  place.require(plan.scratchBytes >= least.scratch && plan.sharedBytes >= least.shared,
                "the plan needs at least ", least.scratch, " scratch and ", least.shared,
                " shared bytes for it");
}

void checkBlockTurns(const Place &place, const Variant &variant) {
  const int lastBlock = static_cast<int>(variant.blocks.size()) - 1;
  // The steps of one launch so far, which the next must go on with unless they have ended.
  int previous = -1;
  const auto isOpen = [&] { return previous >= 0 && variant.steps[previous].rows.block > 0; };
  for (int index = 0; index < std::ssize(variant.steps); ++index) {
    const Step &step = variant.steps[index];
    if (!traitsOf(step.operation).takesLastBlockFirst)
      continue;
    const Place here = placeOf(place, variant, index);
    if (isOpen())
      here.require(step.operation == variant.steps[previous].operation &&
                       step.rows.block == variant.steps[previous].rows.block - 1,
                   "step ", previous, " carries sums to block ",
                   variant.steps[previous].rows.block - 1,
                   " of the same launch, which must be next");
    else
      here.require(step.rows.block == lastBlock || step.rows.block == Rows::allBlocks,
                   "it carries sums to earlier blocks, so it must start with block ", lastBlock,
                   ", not ", step.rows.block);
    previous = index;
  }
  if (isOpen())
    placeOf(place, variant, previous)
        .fail("it carries sums to earlier blocks, which no step takes");
}

} // namespace tpo::plan::rules
