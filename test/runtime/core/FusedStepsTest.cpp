#include "core/FusedSteps.h"

#include <gmock/gmock.h>

namespace tpo::runtime {
namespace {

using namespace plan;
using testing::ElementsAre;

struct FusingKernels final : Kernels {
  [[nodiscard]] bool canFuse(int64_t grain) const override { return grain % 8 == 0; }
  [[nodiscard]] bool isShared() const override { return hasCompany; }
  void setSequences(std::span<const int32_t> /*starts*/,
                    std::span<const int32_t> /*firstPositions*/) override {}
  void gemm(const GemmCall & /*call*/) override {}
  void combine(const CombineCall & /*call*/) override {}
  void activate(const ActivateCall & /*call*/) override {}
  void heads(const HeadsCall & /*call*/) override {}
  void copy(const CopyCall & /*call*/) override {}
  void attention(const AttentionCall & /*call*/) override {}

  bool hasCompany = false;
};

class FusedStepsTest : public testing::Test {
protected:
  /// A gated group in steps 0 and 2, then one that announces in steps 3 and 5.
  [[nodiscard]] FusedSteps prepare(int64_t width) const {
    const Gemm first{.input = {0}, .output = {1}};
    const Gemm later{.input = {0}, .output = {1}, .joinsPrevious = true};
    const Buffer buffer{{RowSpace::Blocks, {{width}}}};
    const Variant variant{.blocks = {1, 1},
                          .buffers = {buffer, buffer},
                          .steps = {{first, {0}},
                                    {Wait{0, {1}}, {}, 2},
                                    {later, {1}, 0, {1}},
                                    {first, {0}},
                                    {Signal{1, {1}}, {}, 1, {3}},
                                    {later, {1}}}};
    return {Binding(Plan{.tp = 2}, {}, variant, {}, 0), kernels};
  }

  static std::vector<int> launchers(const FusedSteps &fused) {
    std::vector<int> steps;
    for (int step = 0; step < std::ssize(fused.roles); ++step)
      if (fused.roles[step].launches)
        steps.push_back(step);
    return steps;
  }

  FusingKernels kernels;
};

TEST_F(FusedStepsTest, EdgesBecomeGatesAndAnnouncements) {
  const FusedSteps fused = prepare(16);
  EXPECT_THAT(launchers(fused), ElementsAre(0, 3));
  EXPECT_EQ(fused.roles[1].gateOrdinal, 1U);
  EXPECT_THAT(fused.gatesPerLane, ElementsAre(0, 0, 1, 0));
  EXPECT_TRUE(fused.isAnnounced(3));
  EXPECT_FALSE(fused.isAnnounced(5));
}

TEST_F(FusedStepsTest, OnASharedGpuAKernelIsLaunchedAfterItsGates) {
  kernels.hasCompany = true;
  EXPECT_THAT(launchers(prepare(16)), ElementsAre(2, 3));
}

TEST_F(FusedStepsTest, AShapeThatTheKernelCannotTakeRunsMemberByMember) {
  const FusedSteps fused = prepare(12);
  EXPECT_TRUE(fused.groups.empty());
  EXPECT_THAT(fused.gatesPerLane, testing::Each(0));
}

} // namespace
} // namespace tpo::runtime
