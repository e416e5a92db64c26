#pragma once

#include "executor/TensorTable.h"
#include "executor/flow/Resharding.h"
#include "plan/flow/Flow.h"

namespace tpo::runtime {

/// Where each tensor of a plan's flow lies during one pass of one rank, and the moves between the
/// caller's shards and their stand-ins.
class FlowTensors {
public:
  FlowTensors(const plan::Plan &plan, Group &group);

  /// `callers` has located and checked the plan's own tensors for this pass.
  void locate(const Pass &pass, const Batch &batch, const TensorTable &callers);

  [[nodiscard]] std::byte *address(int tensor) const { return addresses[tensor]; }
  /// The flow's own shards.
  [[nodiscard]] std::span<const int64_t> shardRows() const { return shards; }

  /// Before the pass's calls, it fills the stand-ins that they read. After them, it hands over
  /// those that they have written.
  void reshard(Resharding::Direction direction, const Pass &pass, const Batch &batch,
               const TensorTable &callers);

private:
  [[nodiscard]] plan::Binding cut() const;

  const plan::Plan &flow;
  int rank;
  /// For each tensor of the caller's, its index in the plan.
  std::vector<int> indicesInPlan;
  std::vector<plan::StandIn> standIns;
  const plan::Function *functionOfShards;
  Resharding resharding;

  std::vector<std::byte *> addresses;
  std::vector<int64_t> shards;
  plan::Window window;
  bool usesStandIns = false;
};

} // namespace tpo::runtime
