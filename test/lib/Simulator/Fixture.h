#pragma once

#include "runtime/plan/Launches.h"
#include "tpo/Simulator/Simulator.h"

#include <gtest/gtest.h>

namespace tpo {

/// A function over 16-bit buffers whose rows take 500 bytes, on a cluster of round numbers.
/// So a copy kernel takes 2 us and 1 us a row, and a row takes 5 us to reach a peer.
class RoundNumbers : public testing::Test {
protected:
  enum BufferIndex { Shard, Tokens, Inbox };

  RoundNumbers() {
    plan.tp = 2;
    plan.maxTokens = plan.maxShardRows = variant.maxTokens = 1000;
    for (const plan::RowSpace space :
         {plan::RowSpace::Shard, plan::RowSpace::Tokens, plan::RowSpace::Inbox})
      variant.buffers.push_back({.shape = {space, {{250}}}});
  }

  static plan::Step copyOwnRows(int block = 0) {
    return {plan::copyOf({Shard}, {Tokens}), {block, 0}};
  }

  static plan::Step sendOwnRows(std::vector<int> peers, int lane, int block = 0) {
    return {plan::Send{Tokens, Tokens, std::move(peers)}, {block, 0}, lane};
  }

  static plan::Step allGather() {
    return {plan::Collective{plan::CollectiveKind::AllGather, Tokens, Tokens}, {0, 0}};
  }

  static plan::Step after(int earlier, plan::Step step) {
    step.after.push_back(earlier);
    return step;
  }

  Cluster cluster = llvm::cantFail(loadCluster(TPO_INPUTS_DIR "/round-numbers-v1.yaml"));
  plan::Plan plan;
  plan::Function function;
  plan::Variant variant;
};

} // namespace tpo
