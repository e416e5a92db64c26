#include "executor/flow/FlowTensors.h"

namespace tpo::runtime {

FlowTensors::FlowTensors(const plan::Plan &plan, Group &group)
    : flow(plan.flows.front()), rank(group.rank), indicesInPlan(flow.tensors.size()),
      standIns(standInsOf(flow)), functionOfShards(findFunctionOfShards(flow)), resharding(group),
      addresses(flow.tensors.size()), shards(plan.tp) {
  using enum plan::Tensor::Role;
  for (const plan::Tensor::Role role : {Input, Output, OutputGradient, InputGradient}) {
    const std::vector<int> theirs = plan.tensorsWith(role);
    for (size_t number = 0; const int tensor : flow.tensorsWith(role))
      indicesInPlan[tensor] = theirs[number++];
  }
}

plan::Binding FlowTensors::cut() const {
  const plan::Function &function = *functionOfShards;
  return {flow, function, function.variants[function.variantIndexFor(window.tokens.count)], window,
          rank};
}

void FlowTensors::locate(const Pass &pass, const Batch &batch, const TensorTable &callers) {
  const int64_t tokens = batch.tokens();
  for (int each = 0; each < flow.tp; ++each)
    shards[each] = plan::evenShare(tokens, flow.tp, each).count;
  plan::WindowCursor(shards, tokens).next(window);

  const Scratch &scratch = callers.scratch();
  auto *nextSaved = static_cast<std::byte *>(pass.saved);
  const auto take = [&](std::byte *&next, int tensor) {
    addresses[tensor] = next;
    next += bytesOfFlowTensor(flow, tensor, tokens);
  };
  for (int index = 0; index < std::ssize(flow.tensors); ++index) {
    const plan::Tensor &tensor = flow.tensors[index];
    if (tensor.role == plan::Tensor::Role::Temporary)
      addresses[index] = scratch.at(tensor.offsetBytes);
    else if (tensor.role == plan::Tensor::Role::Saved)
      take(nextSaved, index);
    else
      addresses[index] = callers.address(indicesInPlan[index]);
  }

  usesStandIns = !standIns.empty() && !keepsCallersShards(cut(), batch.shardRows);
  if (!usesStandIns)
    return;
  std::byte *nextScratch = scratch.at(plan::alignBuffer(flow.scratchBytes));
  for (const plan::StandIn &standIn : standIns)
    if (standIn.isSaved || standIn.isOfBackward == pass.isBackward())
      take(standIn.isSaved ? nextSaved : nextScratch, standIn.tensor);
}

void FlowTensors::reshard(Resharding::Direction direction, const Pass &pass, const Batch &batch,
                          const TensorTable &callers) {
  const bool isToFlow = direction == Resharding::Direction::ToFlow;
  for (const plan::StandIn &standIn : standIns) {
    if (!usesStandIns || standIn.isGiven != isToFlow || standIn.isOfBackward != pass.isBackward())
      continue;
    const plan::Shape &shape = flow.tensors[standIn.tensor].shape;
    std::byte *const own = addresses[standIn.tensor];
    std::byte *const theirs = callers.address(indicesInPlan[standIn.tensor]);
    resharding.run(direction, cut(), batch.shardRows,
                   shape.columnsOn(rank, flow.tp) * flow.elementBytes(shape),
                   isToFlow ? theirs : own, isToFlow ? own : theirs);
  }
}

} // namespace tpo::runtime
