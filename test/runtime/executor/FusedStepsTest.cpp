#include "executor/steps/FusedSteps.h"

#include "runtime/plan/Launches.h"

#include <gmock/gmock.h>

namespace tpo::runtime {
namespace {

using namespace plan;
using testing::ElementsAre;

struct FusingKernels final : Kernels {
  [[nodiscard]] bool canFuse() const override { return true; }
  [[nodiscard]] bool isShared() const override { return hasCompany; }
  void setSequences(std::span<const int32_t> /*starts*/,
                    std::span<const int32_t> /*firstPositions*/) override {}
  Launcher prepare(const Arguments & /*shapes*/, int /*lane*/) override { return {}; }

  bool hasCompany = false;
};

class FusedStepsTest : public testing::Test {
protected:
  /// A group with an in-kernel wait in steps 0 and 2, then one that announces in steps 3 and 5.
  [[nodiscard]] FusedSteps prepare(int64_t width) const {
    const Launch first = launchOf({.input = {0}, .output = {1}});
    const Launch later = joined({.input = {0}, .output = {1}});
    const Buffer buffer{{RowSpace::Blocks, {{width}}}};
    const Variant variant{.blocks = {1, 1},
                          .buffers = {buffer, buffer},
                          .steps = {{first, {0}},
                                    {Wait{0, {1}}, {}, 2},
                                    {later, {1}, 0, {1}},
                                    {first, {0}},
                                    {Signal{1, {1}}, {}, 1, {3}},
                                    {later, {1}}}};
    return {Binding(Plan{.tp = 2}, {}, variant, {}, 0), kernels, true};
  }

  /// A multi-GEMM kernel of two GEMMs in two blocks. Block 1 arrives from a peer, and block 0's
  /// result leaves for one and is then reduced.
  [[nodiscard]] FusedSteps prepareMultiGemm(bool hasReadyFlags = true) const {
    const Buffer buffer{{RowSpace::Blocks, {{16}}}};
    const Launch second = joined({.input = {1}, .weight = 1, .output = {2}});
    const Variant variant{.blocks = {1, 1},
                          .buffers = {buffer, buffer, buffer},
                          .steps = {{Send{0, 0, {1}}, {1}, 1},
                                    {Signal{0, {1}}, {}, 1},
                                    {launchOf({.input = {0}, .output = {1}}), {0}},
                                    {second, {0}},
                                    {Wait{0, {1}}, {}, 3},
                                    {joined({.input = {0}, .output = {1}}), {1}, 0, {4}},
                                    {Send{2, 2, {1}}, {0}, 1, {3}},
                                    {Signal{1, {1}}, {}, 1},
                                    {Wait{1, {1}}, {}, 2, {3}},
                                    {sumOf({2}, noBuffer, noBuffer, {2}), {0}, 2},
                                    {second, {1}}}};
    return {Binding(Plan{.tp = 2}, {}, variant, {}, 0), kernels, hasReadyFlags};
  }

  static std::vector<int> launchers(const FusedSteps &fused) {
    std::vector<int> steps;
    for (int step = 0; step < std::ssize(fused.roles); ++step)
      if (fused.roles[step].launches != FusedSteps::none)
        steps.push_back(step);
    return steps;
  }

  FusingKernels kernels;
};

TEST_F(FusedStepsTest, EdgesBecomeInKernelWaitsAndAnnouncements) {
  const FusedSteps fused = prepare(16);
  EXPECT_THAT(launchers(fused), ElementsAre(0, 3));
  EXPECT_EQ(fused.roles[1].releaseOrdinal, 1U);
  EXPECT_THAT(fused.releasesPerLane, ElementsAre(0, 0, 1, 0));
  EXPECT_TRUE(fused.isAnnounced(3));
  EXPECT_FALSE(fused.isAnnounced(5));
}

TEST_F(FusedStepsTest, OnASharedGpuAKernelIsLaunchedAfterWhatItWaitsFor) {
  kernels.hasCompany = true;
  EXPECT_THAT(launchers(prepare(16)), ElementsAre(2, 3));
}

TEST_F(FusedStepsTest, AMultiGemmKernelAndItsReducesPollReadyFlagsThemselves) {
  const FusedSteps fused = prepareMultiGemm();
  EXPECT_THAT(launchers(fused), ElementsAre(2));
  EXPECT_THAT(fused.roles[5].inKernelWaits, ElementsAre(4));
  EXPECT_TRUE(fused.roles[4].isAbsorbed);
  EXPECT_EQ(fused.roles[9].polledWait, 8);
  EXPECT_THAT(fused.releasesPerLane, testing::Each(0));
  // Stages end out of order, so a send waits for every stage up to its own.
  EXPECT_THAT(fused.roles[6].announcers, ElementsAre(2, 3));
}

TEST_F(FusedStepsTest, OnASharedGpuNoReduceSpins) {
  kernels.hasCompany = true;
  EXPECT_EQ(prepareMultiGemm().roles[9].polledWait, FusedSteps::none);
}

TEST_F(FusedStepsTest, WithoutReadyFlagsASideLaneReleasesTheInKernelWaits) {
  const FusedSteps fused = prepareMultiGemm(/*hasReadyFlags=*/false);
  EXPECT_FALSE(fused.roles[4].isAbsorbed);
  EXPECT_EQ(fused.roles[4].releaseOrdinal, 1U);
}

TEST_F(FusedStepsTest, AShapeThatTheKernelCannotTakeRunsMemberByMember) {
  const FusedSteps fused = prepare(12);
  EXPECT_TRUE(fused.groups.empty());
  EXPECT_THAT(fused.releasesPerLane, testing::Each(0));
}

} // namespace
} // namespace tpo::runtime
