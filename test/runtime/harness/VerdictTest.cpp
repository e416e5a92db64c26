#include "harness/check/Verdict.h"

#include "harness/tasks/RoundTask.h"

#include <cmath>
#include <gtest/gtest.h>

namespace tpo::harness {
namespace {

using enum plan::DType;

/// Judges two tensors of one element, which should both be 1.
class Judge : public testing::Test {
protected:
  Verdict of(std::array<float, 2> actual, std::array<float, 2> rounded) {
    std::vector<Output> outputs;
    for (const float value : actual) {
      const auto bytes = std::as_bytes(std::span(&value, 1));
      outputs.push_back({Slice{F32, {0, 1}, {{0, 1}}, {bytes.begin(), bytes.end()}}});
    }
    const HostMatrix one{1, 1, {1}};
    const Expected expected[] = {{"first", one}, {"second", one}};
    return judge(BF16, outputs, expected, [&](int) {
      ++roundedRuns;
      return std::vector<HostMatrix>{{1, 1, {rounded[0]}}, {1, 1, {rounded[1]}}};
    });
  }

  int roundedRuns = 0;
};

TEST_F(Judge, RoundsTheReferenceOnlyWhileThatCouldChangeTheAnswer) {
  EXPECT_TRUE(of({1.01F, 1}, {1, 1}).passes(BF16));
  EXPECT_FALSE(of({NAN, 1}, {2, 2}).passes(BF16));
  EXPECT_EQ(roundedRuns, 0);
  EXPECT_TRUE(of({1.05F, 1}, {1.04F, 1}).passes(BF16));
  EXPECT_EQ(roundedRuns, 1);
}

TEST_F(Judge, AllowsHalfAsMuchAgainAsTheRoundedReference) {
  EXPECT_TRUE(of({1.14F, 1}, {0.9F, 1}).passes(BF16));
  EXPECT_FALSE(of({1.16F, 1}, {0.9F, 1}).passes(BF16));
}

TEST_F(Judge, OneTensorsRoundingDoesNotExcuseAnother) {
  const Verdict verdict = of({1.1F, 1.05F}, {1.1F, 1});
  ASSERT_NE(verdict.findMismatch(BF16), nullptr);
  EXPECT_EQ(verdict.findMismatch(BF16)->found.worstTensor, "second");
}

TEST_F(Judge, AReferenceThatOverflowsExcusesNothing) {
  EXPECT_FALSE(of({2, 1}, {INFINITY, 1}).passes(BF16));
}

TEST(CoarseRounding, TakesStepsTwiceTheTypesOwn) {
  for (const auto &[dtype, step] : {std::pair{BF16, 0x1p-7}, {F16, 0x1p-10}, {F32, 0x1p-23}}) {
    EXPECT_EQ(CoarseRounding{dtype}(1 + (0.9 * step)), 1);
    EXPECT_EQ(CoarseRounding{dtype}(1 + (1.1 * step)), 1 + (2 * step));
  }
  EXPECT_EQ(CoarseRounding{F16}(0.9 * 0x1p-24), 0);
  EXPECT_EQ(CoarseRounding{F16}(1.1 * 0x1p-24), 0x1p-23);
}

// A gradient that passes through an addition is rounded again.
TEST(CoarseRounding, LeavesARoundedValueAlone) {
  const CoarseRounding round{BF16, 0.7};
  EXPECT_NE(round(0.123), 0.123);
  EXPECT_EQ(round(round(0.123)), round(0.123));
}

} // namespace
} // namespace tpo::harness
