#include "Fixture.h"
#include "tpo/Simulator/FusedCost.h"
#include "tpo/Simulator/MultiGemmCost.h"

#include <cmath>

namespace tpo {
namespace {

/// A GEMM from 8 to 16 columns on two pairs of SMs. A row of 256 has two tiles, which make one wave
/// of 100 us, and the launch takes 10 us.
class FusedTest : public RoundNumbers {
protected:
  enum { Input = 3, Output };

  FusedTest() {
    plan.maxTokens = plan.maxShardRows = variant.maxTokens = 2048;
    variant.blocks = {1, 1};
    variant.buffers.push_back({.shape = {plan::RowSpace::Blocks, {{8}}}});
    variant.buffers.push_back({.shape = {plan::RowSpace::Blocks, {{16}}}});
    cluster.fused = {.isAvailable = true,
                     .teraflops = 2.0 * 256 * 8 * 8 * 2 / 100 / 1e6,
                     .launchMicros = 10,
                     .tiles = {{256, 8, 1}},
                     .rowKernelSpeed = 0.5,
                     .rowKernelLoss = 0.25,
                     .edgeMicros = 5,
                     .hostMicros = 3};
  }

  static plan::Step member(int block) {
    const plan::Gemm gemm{.input = {Input}, .output = {Output}};
    return {block > 0 ? joined(gemm) : launchOf(gemm), {block}};
  }

  static plan::Step onLane2(plan::Step step) {
    step.lane = 2;
    return step;
  }

  static plan::Step signal() { return {plan::Signal{0, {1}}, {}, 1}; }

  plan::Launch &firstGemm() { return std::get<plan::Launch>(variant.steps[0].operation); }

  Timing run(int64_t tokens) {
    return simulateVariant(cluster, plan, function, variant, plan::evenShards(tokens, plan.tp));
  }

  /// Of each step, by the order in which they are listed. A step that takes no time has none.
  std::vector<double> endsAt(int64_t tokens) {
    function.variants = {variant};
    std::vector<double> ends;
    for (const StepSpan &span :
         traceFunction(cluster, plan, function, plan::evenShards(tokens, plan.tp)))
      ends.push_back(std::round(span.endMicros * 100) / 100);
    return ends;
  }

  std::string refusal() {
    const plan::Window window;
    return whyNotFusable(cluster, {plan, function, variant, window, 0}, plan::gemmOf(firstGemm()))
        .value_or("");
  }
};

TEST_F(FusedTest, GroupIsLaunchedOnceAndTiledAsAWhole) {
  variant.steps = {member(0), member(1)};
  EXPECT_NEAR(run(768).micros, 10 + 300, 1e-6);
  EXPECT_DOUBLE_EQ(run(768).hostMicros, 3);
}

TEST(TilePool, AStageStartsOnThePairsThatTheOneBeforeLeaves) {
  TilePool pool(/*pairs=*/4, /*startMicros=*/10);
  EXPECT_EQ(pool.run({.tiles = 5, .tileMicros = 100}, 0), 210);
  EXPECT_EQ(pool.run({.tiles = 3, .tileMicros = 100}, 0), 210);
}

TEST(TilePool, TilesSlowDownAsMoreSmsAreAtWork) {
  const auto endOf = [](int64_t earlierTiles, int64_t tiles) {
    TilePool pool(/*pairs=*/4, /*startMicros=*/0);
    pool.run({.tiles = earlierTiles, .tileMicros = 1000}, 0);
    return pool.run({.tiles = tiles, .tileMicros = 100, .crowdedMicros = 40}, 0);
  };
  EXPECT_EQ(endOf(0, 2), 110);
  EXPECT_EQ(endOf(0, 4), 140);
  EXPECT_EQ(endOf(2, 2), 140);
}

TEST(TilePool, AnInKernelWaitHoldsUpLaterStagesToo) {
  TilePool pool(/*pairs=*/4, /*startMicros=*/0);
  EXPECT_EQ(pool.run({.tiles = 1, .tileMicros = 100}, 50), 150);
  EXPECT_EQ(pool.run({.tiles = 1, .tileMicros = 10}, 0), 60);
}

TEST_F(FusedTest, TileWidthIsTheOneWithTheShortestWaves) {
  variant.steps = {member(0), member(1)};
  cluster.fused.tiles = {{256, 8, 0.8}, {256, 16, 1}};
  // One wide tile would leave a pair idle, and two keep both busy.
  EXPECT_NEAR(run(256).micros, 10 + 125, 1e-6);
  EXPECT_NEAR(run(512).micros, 10 + 200, 1e-6);
}

TEST_F(FusedTest, SpareSmsTakeNoTiles) {
  variant.steps = {member(0), member(1)};
  firstGemm().spareSms = 2;
  EXPECT_NEAR(run(512).micros, 10 + 400, 1e-6);
}

TEST_F(FusedTest, AnnouncementWaitsForTheTileThatStraddlesItsEnd) {
  variant.steps = {member(0), after(0, signal()), member(1)};
  EXPECT_EQ(endsAt(768), (std::vector<double>{210, 210 + 5 + 2, 310}));
}

TEST_F(FusedTest, InKernelWaitHoldsTheTileThatStraddlesItsStart) {
  cluster.sync.signalMicros = 999;
  variant.steps = {member(0), signal(), after(1, member(1))};
  EXPECT_EQ(endsAt(768), (std::vector<double>{110, 1000, 1000 + 5 + 200}));
}

TEST_F(FusedTest, RowKernelRunsUnderTheGroupAndSlowsIt) {
  variant.steps = {member(0), member(1), onLane2(copyOwnRows())};
  // Alone, the copy's 128 rows take 130 us.
  EXPECT_EQ(endsAt(512), (std::vector<double>{110 + 65, 210 + 65, 1 + 260}));
}

TEST_F(FusedTest, GroupThatIsWaitingLosesNothing) {
  cluster.sync.signalMicros = 199;
  variant.steps = {member(0), signal(), after(1, onLane2(copyOwnRows())), after(2, member(1))};
  EXPECT_EQ(endsAt(512), (std::vector<double>{110, 200, 201 + 260, 461 + 5 + 100}));
}

TEST_F(FusedTest, GroupWithNoRowsIsFree) {
  variant.blocks = {1, 1, 1000};
  variant.steps = {member(0), member(1)};
  EXPECT_EQ(run(2).micros, 0);
}

TEST_F(FusedTest, OtherGpusRunTheMembersOneByOne) {
  variant.steps = {member(0), member(1)};
  cluster.fused.isAvailable = false;
  EXPECT_EQ(refusal(), "the fused kernel needs a Hopper GPU");
  EXPECT_DOUBLE_EQ(run(768).micros, 2 * gemmMicros(cluster, plan.dtype, 384, 16, 8));
}

TEST_F(FusedTest, KernelTakesOnlyAlignedRows) {
  variant.steps = {member(0), member(1)};
  EXPECT_EQ(refusal(), "");
  variant.buffers[Output].shape.parts = {{4}, {16}, {4}};
  firstGemm().set(kernels::gemm.output, {Output, 1});
  EXPECT_EQ(refusal(), "the fused kernel needs widths that 8 divides, not 4");
}

TEST(FusedProfile, OnlyHopperGpusHaveTheKernel) {
  for (const std::string &name : builtinClusterNames())
    EXPECT_EQ(llvm::cantFail(loadCluster(name)).fused.isAvailable, name.starts_with('h')) << name;
}

TEST(FusedProfile, SwitchTakesOnlyTrueOrFalse) {
  auto cluster = parseCluster("version: 1\nbase: h200\nfused: {in_auto: 1}", "mine");
  EXPECT_EQ(llvm::toString(cluster.takeError()),
            "cluster profile mine: line 3: 'fused.in_auto' is not a switch; give true or false");
}

} // namespace
} // namespace tpo
