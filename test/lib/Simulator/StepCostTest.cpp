#include "tpo/Simulator/StepCost.h"

#include "Fixture.h"

namespace tpo {
namespace {

using plan::CollectiveKind;
using plan::DType;

class StepCostTest : public RoundNumbers {
protected:
  StepCost costOf(const plan::Step &step, const std::vector<int64_t> &shards, int rank = 0) {
    plan.tp = static_cast<int>(shards.size());
    plan::Window window;
    plan::WindowCursor(shards, plan.maxShardRows).next(window);
    return stepCost(cluster, plan::Binding(plan, function, variant, window, rank), step);
  }

  double micros(const plan::Step &step, const std::vector<int64_t> &shards, int rank = 0) {
    return costOf(step, shards, rank).deviceMicros;
  }
};

// At depth 100, a wave of 10 x 20 tiles takes 40 + 1 us, and one of 5 x 5 tiles 10 + 1 us.
TEST_F(StepCostTest, GemmTakesWholeWaves) {
  EXPECT_DOUBLE_EQ(gemmMicros(cluster, DType::BF16, 40, 20, 100), 3 + 41);
  EXPECT_DOUBLE_EQ(gemmMicros(cluster, DType::BF16, 51, 20, 100), 3 + (2 * 41));
  EXPECT_DOUBLE_EQ(gemmMicros(cluster, DType::BF16, 80, 20, 100), 3 + (2 * 41));
}

TEST_F(StepCostTest, SmallGemmTakesTheSmallerTile) {
  EXPECT_DOUBLE_EQ(gemmMicros(cluster, DType::BF16, 10, 10, 100), 3 + 11);
}

TEST_F(StepCostTest, GemmLaysTilesEitherWay) {
  EXPECT_DOUBLE_EQ(gemmMicros(cluster, DType::BF16, 80, 10, 100), 3 + 41);
}

TEST_F(StepCostTest, GemmIsNoFasterThanItsMemoryTraffic) {
  cluster.gemm.teraflops = 1000;
  // 100 + 2000 + 20 elements.
  EXPECT_DOUBLE_EQ(gemmMicros(cluster, DType::BF16, 1, 20, 100), 3 + 4.24);
  EXPECT_DOUBLE_EQ(gemmMicros(cluster, DType::F32, 1, 20, 100), 3 + 8.48);
}

TEST_F(StepCostTest, GemmStepUsesTheRanksOwnColumns) {
  variant.buffers = {{.shape = {plan::RowSpace::Tokens, {{100}}}},
                     {.shape = {plan::RowSpace::Tokens, {{60, 20}}}}};
  const plan::Step gemm{plan::launchOf({.input = {0}, .output = {1}})};
  EXPECT_DOUBLE_EQ(micros(gemm, {20, 20}, 0), 3 + (2 * 41));
  EXPECT_DOUBLE_EQ(micros(gemm, {20, 20}, 1), 3 + 41);
}

TEST_F(StepCostTest, ReduceReadsEveryRanksPartialSum) {
  const plan::Launch reduce = plan::sumOf({Tokens}, {Inbox}, {Shard}, {Shard});
  // Four partial sums, the residual and the result, at 0.5 us a row each.
  EXPECT_DOUBLE_EQ(micros({reduce, {0, 0}}, {10, 10, 10, 10}), 2 + 30);
}

TEST_F(StepCostTest, ElementwiseKernelsPayForEachOperand) {
  const plan::View all{Tokens};
  EXPECT_DOUBLE_EQ(micros({activationOf(plan::Activation::Silu, all, plan::noBuffer, all)}, {4, 6}),
                   2 + 10);
  EXPECT_DOUBLE_EQ(micros({activationOf(plan::Activation::Silu, all, all, all)}, {4, 6}), 2 + 15);
  EXPECT_DOUBLE_EQ(micros({plan::headsOf(50, {{all, all}, {all, all}})}, {4, 6}), 2 + 20);
}

TEST_F(StepCostTest, AttentionCountsVisibleTokens) {
  plan::Launch attention = makeLaunch(kernels::attention, {{Tokens}, {Tokens}, {Tokens}, {Tokens}})
                               .set(kernels::attention.headDim, 50);
  // A query pays 1 us for each key, and sees 50 on average in a sequence of 99.
  EXPECT_DOUBLE_EQ(micros({attention}, {99, 99}), 7 + (198 * 50));
  attention.set(kernels::attention.window, 3);
  EXPECT_DOUBLE_EQ(micros({attention}, {3, 3}), 7 + (1 + 2 + 3 + 3 + 3 + 3));
  attention.set(kernels::attention.isCausal, false);
  EXPECT_DOUBLE_EQ(micros({attention}, {3, 3}), 7 + (3 + 4 + 5 + 5 + 4 + 3));
}

TEST_F(StepCostTest, ShortSequencesPayForEachThreadBlock) {
  const plan::Launch attention =
      makeLaunch(kernels::attention, {{Tokens}, {Tokens}, {Tokens}, {Tokens}})
          .set(kernels::attention.headDim, 50);
  const auto microsWith = [&](double tileMicros) {
    cluster.attention.tileMicros = tileMicros;
    return micros({attention}, {99, 99});
  };
  // The SMs share a tile for each sequence and head, and one more comes last.
  EXPECT_DOUBLE_EQ(microsWith(2e5) - microsWith(1e5),
                   1e5 * (1 + (2.0 * 5 / cluster.multiprocessors)));
}

TEST_F(StepCostTest, AttentionGradMakesFiveProductsForTwo) {
  const plan::View all{Tokens};
  const plan::Launch grad =
      makeLaunch(kernels::attentionGrad, {all, all, all, all, all, all, all, all, all})
          .set(kernels::attentionGrad.headDim, 50);
  EXPECT_DOUBLE_EQ(micros({grad}, {99, 99}), 7 + (2.5 * 198 * 50));
}

TEST_F(StepCostTest, WeightGradReadsAndWritesItsTotalOnEveryCall) {
  variant.buffers = {{.shape = {plan::RowSpace::Blocks, {{40}}}},
                     {.shape = {plan::RowSpace::Blocks, {{20}}}}};
  variant.blocks = {1, 1};
  const plan::Launch grad = makeLaunch(kernels::weightGrad, {{0}, {1}, {0}});
  // The tokens are the product's depth, and each of 800 floats moves twice.
  EXPECT_DOUBLE_EQ(micros({grad, {plan::Rows::allBlocks}}, {50, 50}), 3 + 41 + 6.4);
  EXPECT_DOUBLE_EQ(micros({grad, {0}}, {50, 50}), 3 + 21 + 6.4);
}

TEST_F(StepCostTest, RowKernelsCountEachOperandInItsOwnType) {
  variant.buffers.push_back({.shape = {plan::RowSpace::Tokens, {{1}}, DType::I32}});
  variant.buffers.push_back({.shape = {plan::RowSpace::Tokens, {{2}}, DType::F32}});
  const plan::View ids{3};
  EXPECT_DOUBLE_EQ(micros({makeLaunch(kernels::logitStats, {{Tokens}, ids, {4}})}, {5, 5}),
                   2 + 5 + 0.04 + 0.08);
  const plan::Launch norm = makeLaunch(kernels::normGrad, {{Tokens}, {Shard}, {0}, {Shard}})
                                .set(kernels::normGrad.inbox, {Inbox});
  EXPECT_DOUBLE_EQ(micros({norm, {0, 0}}, {10, 10, 10, 10}), 2 + 30);

  // Half of the tokens have their row on this rank: 500 bytes to read, or 2,000 to add to.
  function.weights = {{{{100, 1}}, {250}}};
  EXPECT_DOUBLE_EQ(
      micros({makeLaunch(kernels::embed, {{0}, {Tokens}}).set(kernels::embed.ids, ids)}, {5, 5}),
      2 + 5 + 0.04 + 2.5);
  const plan::Step scatter{
      makeLaunch(kernels::embedGrad, {{Tokens}, {0}}).set(kernels::embedGrad.ids, ids),
      {plan::Rows::allBlocks}};
  EXPECT_DOUBLE_EQ(micros(scatter, {5, 5}), 2 + 5 + 0.04 + 10);
  // A launch takes a limited number of pieces.
  variant.blocks.assign(plan::limits::runs / 2, 1);
  EXPECT_DOUBLE_EQ(micros(scatter, {5, 5}), 2 + 5 + 0.04 + 10);
  variant.blocks.push_back(1);
  EXPECT_DOUBLE_EQ(micros(scatter, {5, 5}), (2 * 2) + 5 + 0.04 + 10);
}

TEST_F(StepCostTest, ACustomCallCostsTheRanksShareOfWhatItDeclares) {
  const auto &kernel = kernels::customCall;
  variant.buffers.push_back({.shape = {plan::RowSpace::Tokens, {{500, 1}}}});
  plan::Launch call = makeLaunch(kernel, {{3}, {3}});
  EXPECT_DOUBLE_EQ(micros({call}, {5, 5}), 2 + 10);
  EXPECT_DOUBLE_EQ(micros({call.set(kernel.bytesPerRow, 4000)}, {5, 5}), 2 + 10 + 20);
  cluster.gemm.teraflops = 1;
  cluster.gemm.tiles.resize(1);
  cluster.gemm.tiles[0].efficiency = 0.5;
  EXPECT_DOUBLE_EQ(micros({call.set(kernel.flopsPerRow, 7'000'000)}, {5, 5}), 2 + 70);
}

TEST_F(StepCostTest, OneShotAllReduceMovesEveryRowToEveryPeer) {
  const plan::Step reduce{plan::Collective{CollectiveKind::AllReduce, Tokens, Inbox}};
  EXPECT_DOUBLE_EQ(micros(reduce, {1, 2}), micros(allGather(), {3, 3}));
  EXPECT_DOUBLE_EQ(micros({plan::Send{Tokens, Inbox, {1}}}, {1, 2}), 4 + 1 + (3 * 5));
}

TEST_F(StepCostTest, StepsWithNoRowsAreFree) {
  for (const plan::Step &step : {copyOwnRows(), sendOwnRows({1}, 1)}) {
    const StepCost cost = costOf(step, {0, 8});
    EXPECT_EQ(cost.deviceMicros, 0);
    EXPECT_EQ(cost.hostMicros, 0);
  }
}

TEST_F(StepCostTest, WiderElementsTakeLonger) {
  for (plan::Buffer &buffer : variant.buffers)
    buffer.shape.element = DType::F32;
  EXPECT_DOUBLE_EQ(micros(copyOwnRows(), {8, 8}), 2 + 16);
  const double wide = micros(sendOwnRows({1}, 1), {8, 8});
  variant.buffers[Tokens].shape.element.reset();
  EXPECT_DOUBLE_EQ(wide, micros(sendOwnRows({1}, 1), {16, 16}));
}

TEST_F(StepCostTest, RowCountIsPricedAtItsBound) {
  variant.buffers.push_back({.shape = {plan::RowSpace::Single, {{1}}, DType::I32}});
  plan::Launch sum = plan::sumOf({Shard}, plan::noBuffer, plan::noBuffer, {Tokens});
  sum.rowCount = {3};
  EXPECT_DOUBLE_EQ(micros({sum, {0, 0}}, {8, 8}), 2 + 8);
}

TEST_F(StepCostTest, CopiesOfOneSendShareTheLink) {
  const StepCost cost = costOf(sendOwnRows({1, 2, 3}, 1), {2, 2, 2, 2});
  EXPECT_DOUBLE_EQ(cost.linkMicros, 3 * (1 + 10));
  EXPECT_DOUBLE_EQ(cost.deviceMicros, 4 + 33);
  EXPECT_DOUBLE_EQ(cost.hostMicros, 0.3 + (3 * 0.1));
}

TEST_F(StepCostTest, SendersToOneRankShareItsLink) {
  const plan::Step send{plan::Send{Tokens, Inbox, {1, 2, 3}}, {0, plan::Rows::receiverShard}};
  EXPECT_DOUBLE_EQ(micros(send, {0, 0, 2, 0}), 4 + 1 + (3 * 10));
}

TEST_F(StepCostTest, CopiesToOtherNodesTakeTheNetwork) {
  // Two ranks sit alone on the second node, and each has four peers on the first.
  EXPECT_DOUBLE_EQ(micros(sendOwnRows({1, 2, 3, 4, 5}, 1), {1, 1, 1, 1, 1, 1}), 30 + 5 + (4 * 50));
}

TEST_F(StepCostTest, CollectiveAcrossNodesIsARing) {
  // Seven steps, in which 7/8 of the buffer leaves each node through its four NICs.
  EXPECT_DOUBLE_EQ(collectiveMicros(cluster, CollectiveKind::AllGather, 8, 8000),
                   4 + (7 * 30) + (7000.0 / 40));
}

TEST_F(StepCostTest, CurvesAreStraightInLogLogSpace) {
  const auto gather = [&](double bytes) {
    return collectiveMicros(cluster, CollectiveKind::AllGather, 4, bytes);
  };
  EXPECT_DOUBLE_EQ(gather(10), 10);
  EXPECT_DOUBLE_EQ(gather(4000), 20);
  EXPECT_DOUBLE_EQ(gather(16000), 40);
  EXPECT_DOUBLE_EQ(gather(48000), 120);
}

TEST_F(StepCostTest, GroupWithNoCurveKeepsTheBusBandwidth) {
  // 2/3 of 18,000 bytes cross a link, as do 3/4 of 16,000.
  EXPECT_DOUBLE_EQ(collectiveMicros(cluster, CollectiveKind::AllGather, 3, 18000), 40);
  EXPECT_EQ(collectiveMicros(cluster, CollectiveKind::AllGather, 1, 18000), 0);
}

TEST_F(StepCostTest, CollectiveWithNoCurvesIsCopiesBetweenBarriers) {
  EXPECT_DOUBLE_EQ(collectiveMicros(cluster, CollectiveKind::ReduceScatter, 4, 4000),
                   5 + 4 + (3 * (1 + 10)) + 5);
}

TEST_F(StepCostTest, LargestShardPacesACollective) {
  EXPECT_DOUBLE_EQ(micros(allGather(), {1, 3}), 15);
  EXPECT_DOUBLE_EQ(micros(allGather(), {3, 3}), 15);
}

TEST_F(StepCostTest, LinkScaleSlowsCopiesAndCurves) {
  cluster.linkScale = 0.5;
  EXPECT_DOUBLE_EQ(micros(sendOwnRows({1}, 1), {2, 2}), 4 + 1 + 20);
  EXPECT_DOUBLE_EQ(micros(allGather(), {3, 3}), 30);
}

} // namespace
} // namespace tpo
