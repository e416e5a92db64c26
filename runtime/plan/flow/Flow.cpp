#include "plan/flow/Flow.h"

namespace tpo::plan {
namespace {

bool isTakenBy(std::span<const Call> calls, int tensor) {
  return std::ranges::any_of(
      calls, [&](const Call &call) { return std::ranges::count(call.arguments, tensor) > 0; });
}

} // namespace

std::vector<const Plan *> programsOf(const Plan &plan) {
  std::vector<const Plan *> programs{&plan};
  if (const Plan *flow = flowOf(plan))
    programs.push_back(flow);
  return programs;
}

const Plan &programFor(const Plan &plan, int64_t tokens) {
  const Plan *flow = flowOf(plan);
  const auto serves = [&](Range range) { return range.contains(tokens); };
  // NOLINTNEXTLINE(bugprone-return-const-ref-from-parameter): the flow lies in `plan` too.
  return flow != nullptr && std::ranges::any_of(flow->servedTokens, serves) ? *flow : plan;
}

void setFlow(Plan &plan, Plan program) {
  program.model = plan.model;
  program.cluster = plan.cluster;
  program.tp = plan.tp;
  program.dtype = plan.dtype;
  program.weights = plan.weights;
  program.isDeterministic = plan.isDeterministic;
  program.isFlowing = true;
  plan.flows.clear();
  plan.flows.push_back(std::move(program));
}

std::vector<StandIn> standInsOf(const Plan &flow) {
  using Role = Tensor::Role;
  std::vector<StandIn> standIns;
  for (int index = 0; index < std::ssize(flow.tensors); ++index) {
    const Role role = flow.tensors[index].role;
    if (role == Role::Temporary || role == Role::Saved ||
        flow.tensors[index].shape.space != RowSpace::Shard)
      continue;
    const bool isOfBackward = role == Role::OutputGradient || role == Role::InputGradient;
    const bool isTakenByBackward = isTakenBy(flow.backwardCalls, index);
    if (isTakenByBackward || isTakenBy(flow.calls, index))
      standIns.push_back({index, role == Role::Input || role == Role::OutputGradient, isOfBackward,
                          isTakenByBackward && !isOfBackward});
  }
  return standIns;
}

int64_t bytesOfFlowTensor(const Plan &flow, int tensor, int64_t tokens) {
  return flow.bytesOf(flow.tensors[tensor], tokens, evenShare(tokens, flow.tp, 0).count);
}

int64_t standInScratchBytes(const Plan &flow, std::span<const StandIn> standIns, int64_t tokens) {
  std::array<int64_t, 2> byPass{};
  for (const StandIn &standIn : standIns)
    if (!standIn.isSaved)
      byPass[standIn.isOfBackward ? 1 : 0] += bytesOfFlowTensor(flow, standIn.tensor, tokens);
  return std::ranges::max(byPass);
}

int64_t flowSavedBytes(const Plan &flow, int64_t tokens) {
  int64_t bytes = 0;
  // As `standInsOf`, but a launch asks for this and must not allocate.
  for (int index = 0; index < std::ssize(flow.tensors); ++index) {
    const Tensor &tensor = flow.tensors[index];
    const bool isOfForward =
        tensor.role == Tensor::Role::Input || tensor.role == Tensor::Role::Output;
    if (tensor.role == Tensor::Role::Saved ||
        (isOfForward && tensor.shape.space == RowSpace::Shard &&
         isTakenBy(flow.backwardCalls, index)))
      bytes += bytesOfFlowTensor(flow, index, tokens);
  }
  return bytes;
}

ArenaBytes flowArenaBytes(const Plan &flow) {
  const std::vector<StandIn> standIns = standInsOf(flow);
  ArenaBytes bytes{alignBuffer(flow.scratchBytes) +
                       standInScratchBytes(flow, standIns, flow.maxTokens),
                   flow.sharedBytes};
  // Rows arrive in the shared arena, and one rank of the caller's may own them all.
  for (const StandIn &standIn : standIns)
    bytes.shared = std::max(
        bytes.shared, flow.bytesOf(flow.tensors[standIn.tensor], flow.maxTokens, flow.maxTokens));
  return bytes;
}

const Function *findFunctionOfShards(const Plan &flow) {
  for (const Function &function : flow.functions)
    for (const Argument &argument : function.arguments)
      if (argument.shape.space == RowSpace::Shard)
        return &function;
  return nullptr;
}

bool keepsCallersShards(const Binding &binding, std::span<const int64_t> callerRows) {
  return binding.variant.blocks.size() == 1 &&
         std::ranges::equal(callerRows, std::span(binding.window.shards).first(callerRows.size()),
                            {}, {}, &Range::count);
}

} // namespace tpo::plan
