#include "Fixture.h"

#include <cmath>

namespace tpo {
namespace {

class SimulatorTest : public RoundNumbers {
protected:
  static plan::Step signal(int flag, int lane, std::vector<int> peers = {1}) {
    return {plan::Signal{flag, std::move(peers)}, {}, lane};
  }

  static plan::Step wait(int flag, std::vector<int> peers = {1}) {
    return {plan::Wait{flag, std::move(peers)}};
  }

  Timing simulate(const std::vector<int64_t> &shards) {
    plan.tp = static_cast<int>(shards.size());
    return simulateVariant(cluster, plan, function, variant, shards);
  }

  /// When each step of `rank` that takes time ends.
  std::vector<double> endsOn(int rank, const std::vector<int64_t> &shards) {
    plan.tp = static_cast<int>(shards.size());
    function.variants = {variant};
    std::vector<double> ends;
    for (const StepSpan &span : traceFunction(cluster, plan, function, shards))
      if (span.rank == rank)
        ends.push_back(span.endMicros);
    return ends;
  }
};

using Ends = std::vector<double>;

TEST_F(SimulatorTest, OneLaneAddsUp) {
  variant.steps = {copyOwnRows(), allGather(), copyOwnRows()};
  const Timing timing = simulate({4, 4});
  EXPECT_DOUBLE_EQ(timing.micros, 6 + 20 + 6);
  EXPECT_DOUBLE_EQ(timing.computeMicros, 6 + 6);
  EXPECT_DOUBLE_EQ(timing.transferMicros, 20);
  EXPECT_DOUBLE_EQ(timing.hostMicros, 0.25 + 0.6 + 0.25);
}

TEST_F(SimulatorTest, SendRunsUnderAKernel) {
  variant.steps = {copyOwnRows(), after(0, sendOwnRows({1}, 1)), signal(0, 1), copyOwnRows(),
                   wait(0)};
  // The send starts an event after the first copy, at 7, and takes 4 + 1 + 20.
  EXPECT_EQ(endsOn(0, {4, 4}), (Ends{6, 32, 34, 12, 37}));
  const Timing timing = simulate({4, 4});
  EXPECT_DOUBLE_EQ(timing.micros, 37);
  EXPECT_DOUBLE_EQ(timing.computeMicros, 12);
  // The signal is a copy too. The edge, the fork and the join each record an event and wait for it.
  EXPECT_DOUBLE_EQ(timing.hostMicros, 0.25 + 0.4 + 0.4 + 0.25 + 0.4 + (3 * 0.03));
}

TEST_F(SimulatorTest, SideLanePaysForForkAndJoin) {
  variant.steps = {sendOwnRows({1}, 1)};
  EXPECT_DOUBLE_EQ(simulate({4, 4}).micros, 1 + 25 + 1);
}

TEST_F(SimulatorTest, LinkGoesToTheSendThatIsReadyFirst) {
  variant.steps = {copyOwnRows(), after(0, sendOwnRows({1}, 1)), sendOwnRows({1}, 2)};
  // The later-listed send holds the link from 5 to 26. The other's latency passes meanwhile.
  EXPECT_EQ(endsOn(0, {4, 4}), (Ends{6, 47, 26}));
}

TEST_F(SimulatorTest, KernelsOnTwoLanesTakeTurnsOnTheSms) {
  variant.steps = {copyOwnRows(), copyOwnRows(), copyOwnRows()};
  variant.steps[2].lane = 2;
  // The side lane asks at 1, before the second kernel does.
  EXPECT_EQ(endsOn(0, {4, 4}), (Ends{6, 18, 12}));
}

TEST_F(SimulatorTest, BatchedSignalsAndWaitsCostByThePeer) {
  cluster.sync.signalPerPeerMicros = 0.5;
  cluster.sync.waitPerPeerMicros = 0.25;
  variant.steps = {signal(0, 0, {1, 2}), wait(0, {1, 2})};
  EXPECT_EQ(endsOn(0, {4, 4, 4}), (Ends{3, 6.5}));
}

TEST_F(SimulatorTest, SlowHostSetsThePace) {
  cluster.host.kernelMicros = 50;
  variant.steps = {copyOwnRows(), allGather(), copyOwnRows()};
  const Timing timing = simulate({4, 4});
  EXPECT_DOUBLE_EQ(timing.micros, 100.6);
  EXPECT_DOUBLE_EQ(timing.computeMicros, 100);
}

TEST_F(SimulatorTest, WaitFollowsTheRightPeer) {
  // Each rank signals the next one, and so hears from the one before.
  variant.steps = {copyOwnRows(), signal(0, 0, {1}), wait(0, {2})};
  const std::vector<int64_t> shards = {20, 1, 5};
  EXPECT_EQ(endsOn(0, shards), (Ends{22, 24, 27}));
  EXPECT_EQ(endsOn(1, shards), (Ends{3, 5, 27}));
  EXPECT_EQ(endsOn(2, shards), (Ends{7, 9, 12}));
}

TEST_F(SimulatorTest, EmptyRankSkipsItsWorkAndStillSignals) {
  variant.steps = {copyOwnRows(), sendOwnRows({1}, 0), signal(0, 0), wait(0)};
  EXPECT_EQ(endsOn(0, {0, 4}), (Ends{2, 36}));
  EXPECT_EQ(endsOn(1, {0, 4}), (Ends{6, 31, 33, 36}));
}

TEST_F(SimulatorTest, CollectiveWaitsForTheLastRank) {
  variant.steps = {copyOwnRows(), allGather()};
  EXPECT_EQ(endsOn(0, {1, 4}), (Ends{3, 26}));
  EXPECT_DOUBLE_EQ(simulate({1, 4}).micros, 26);
}

TEST_F(SimulatorTest, SkewCarriesIntoTheNextCall) {
  // Rank 1 computes before the barrier and rank 0 after it, while rank 1 is in its next call.
  variant.steps = {
      copyOwnRows(), signal(0, 0), wait(0), {plan::copyOf({Tokens}, {Tokens}), {0, 1}}};
  EXPECT_EQ(endsOn(0, {0, 10}).back(), 12 + 2 + 3 + 12);
  EXPECT_DOUBLE_EQ(simulate({0, 10}).micros, 12 + 2 + 3);
}

TEST_F(SimulatorTest, NearlyEvenShardsNeedOnlyTheFirstRank) {
  variant.steps = {copyOwnRows(), after(0, sendOwnRows({1}, 1)), signal(0, 1), wait(0)};
  EXPECT_TRUE(endsOn(1, {5, 4}).empty());
  EXPECT_FALSE(endsOn(1, {4, 5}).empty());
  EXPECT_DOUBLE_EQ(simulate({5, 4}).micros, 7 + 1 + 30 + 2 + 3);
}

TEST_F(SimulatorTest, OwnerOfTheOnlyRowWaitsForItsPeersSend) {
  const plan::Step scatter{plan::Send{Tokens, Inbox, {1}}, {0, plan::Rows::receiverShard}};
  variant.steps = {scatter, signal(0, 0), wait(0)};
  EXPECT_DOUBLE_EQ(simulate({1, 0}).micros, (4 + 1 + 5) + 2 + 3);
}

TEST_F(SimulatorTest, LongShardTakesSeveralWindows) {
  plan.maxShardRows = 4;
  variant.steps = {copyOwnRows()};
  EXPECT_DOUBLE_EQ(simulate({10, 0}).micros, 6 + 6 + 4);
}

TEST_F(SimulatorTest, EachWindowTakesTheVariantForItsSize) {
  plan.maxShardRows = 4;
  function.variants = {variant, variant};
  function.variants[0].maxTokens = 2;
  function.variants[0].steps = {copyOwnRows(), copyOwnRows()};
  function.variants[1].steps = {copyOwnRows()};
  EXPECT_DOUBLE_EQ(simulateFunction(cluster, plan, function, {{10, 0}}).micros, 6 + 6 + (2 * 4));
}

TEST_F(SimulatorTest, BlocksDivideTheRows) {
  variant.blocks = {1, 3};
  variant.steps = {copyOwnRows(0), copyOwnRows(1)};
  EXPECT_EQ(endsOn(0, {8, 8}), (Ends{4, 12}));
}

TEST_F(SimulatorTest, EmptyBatchTakesNoTime) {
  variant.steps = {copyOwnRows(), signal(0, 1), wait(0)};
  EXPECT_EQ(simulate({0, 0}).micros, 0);
}

TEST_F(SimulatorTest, DeadlockTakesForever) {
  variant.steps = {wait(0), signal(0, 0)};
  EXPECT_TRUE(std::isinf(simulate({4, 4}).micros));
  variant.steps = {wait(0)};
  EXPECT_TRUE(std::isinf(simulate({1, 4}).micros));
}

} // namespace
} // namespace tpo
