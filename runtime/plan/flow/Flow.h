// A plan's flowing program: which batches it serves, and what it needs beyond its own steps.
#pragma once

#include "plan/Binding.h"

namespace tpo::plan {

/// Null if the plan has only regions.
inline const Plan *flowOf(const Plan &plan) {
  return plan.flows.empty() ? nullptr : &plan.flows.front();
}

/// The plan itself, then its flowing program if it has one.
std::vector<const Plan *> programsOf(const Plan &plan);

/// What runs a batch of `tokens` with the built-in attention: the plan itself, or its flow.
const Plan &programFor(const Plan &plan, int64_t tokens);

/// Gives `program` all that it shares with `plan`, and makes it that plan's flow.
void setFlow(Plan &plan, Plan program);

/// A flowing program's copy of a shard of the caller's. The caller's shard is one run of tokens,
/// and the program's has a piece of every block, so the executor moves the rows between the ranks.
struct StandIn {
  int tensor = 0;
  /// It is filled before its pass. Otherwise it is emptied after it.
  bool isGiven = false;
  bool isOfBackward = false;
  /// It belongs to the forward pass and the backward reads it, so it lies in the saved arena.
  bool isSaved = false;
};

/// In the order of the tensors. One that no call takes needs none.
std::vector<StandIn> standInsOf(const Plan &flow);

/// The same on every rank.
int64_t bytesOfFlowTensor(const Plan &flow, int tensor, int64_t tokens);

/// What the stand-ins add to the end of the flow's scratch memory, in the pass that needs more.
int64_t standInScratchBytes(const Plan &flow, std::span<const StandIn> standIns, int64_t tokens);

/// The flow's saved tensors, then its saved stand-ins.
int64_t flowSavedBytes(const Plan &flow, int64_t tokens);

/// What a plan's arenas need for its flow, stand-ins included.
ArenaBytes flowArenaBytes(const Plan &flow);

/// A function that takes a shard, and so cuts rows as all such do. Null if there is none.
const Function *findFunctionOfShards(const Plan &flow);

/// The tokens that both ranges hold.
inline Range intersect(Range one, Range other) {
  const int64_t begin = std::max(one.begin, other.begin);
  return {begin, std::max<int64_t>(std::min(one.end(), other.end()) - begin, 0)};
}

/// Whether a flow's shards are the caller's as they stand, so that it needs no stand-ins.
bool keepsCallersShards(const Binding &binding, std::span<const int64_t> callerRows);

} // namespace tpo::plan
