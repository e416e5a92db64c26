#include "harness/check/Compare.h"

#include <cmath>
#include <gmock/gmock.h>

namespace tpo::harness {
namespace {

using enum plan::DType;

Slice sliceOf(plan::Range rows, plan::Range columns, const std::vector<float> &values) {
  const auto bytes = std::as_bytes(std::span(values));
  return {F32, rows, {columns}, {bytes.begin(), bytes.end()}};
}

TEST(Compare, TakesOneNormOverRowShards) {
  const Output output{sliceOf({0, 1}, {0, 1}, {3}), sliceOf({1, 0}, {0, 1}, {}),
                      sliceOf({1, 1}, {0, 1}, {5})};
  const Comparison result = compare(output, {2, 1, {3, 4}});
  EXPECT_DOUBLE_EQ(result.relativeError, 1.0 / 5);
  EXPECT_DOUBLE_EQ(result.rowError, 1.0 / 4);
  EXPECT_EQ(result.worstRow, 1);
}

TEST(Compare, PlacesColumnShards) {
  const Output output{sliceOf({0, 2}, {0, 1}, {1, 4}), sliceOf({0, 2}, {1, 2}, {2, 3, 5, 6})};
  const HostMatrix whole{2, 3, {1, 2, 3, 4, 5, 6}};
  EXPECT_EQ(compare(output, whole).relativeError, 0);
  EXPECT_EQ(assemble(output).values, whole.values);
}

TEST(Compare, JudgesEachCopyAlone) {
  const Slice right = sliceOf({0, 1}, {0, 2}, {3, 4});
  const Output output{right, sliceOf({0, 1}, {0, 2}, {3, 5}), right};
  EXPECT_DOUBLE_EQ(compare(output, {1, 2, {3, 4}}).relativeError, 1.0 / 5);
}

TEST(Compare, FailsOnNaNOnEitherSide) {
  EXPECT_FALSE(compare(Output{sliceOf({0, 2}, {0, 1}, {NAN, 1})}, {2, 1, {1, 1}}).passes(BF16));
  EXPECT_FALSE(compare(Output{sliceOf({0, 2}, {0, 1}, {1, 1})}, {2, 1, {NAN, 1}}).passes(BF16));
}

TEST(Compare, FindsOneWrongRowThatTheWholeNormHides) {
  constexpr int64_t rows = 16384;
  const HostMatrix expected{rows, 1, std::vector<float>(rows, 1)};
  std::vector<float> actual = expected.values;
  actual[9000] = 0;
  const Comparison result = compare(Output{sliceOf({0, rows}, {0, 1}, actual)}, expected);
  EXPECT_LT(result.relativeError, toleranceOf(BF16));
  EXPECT_FALSE(result.passes(BF16));
  EXPECT_EQ(result.worstRow, 9000);
}

TEST(Compare, AllowsRoundingInARowNearZero) {
  EXPECT_TRUE(compare(Output{sliceOf({0, 2}, {0, 1}, {1, 1e-6F})}, {2, 1, {1, 0}}).passes(F32));
}

TEST(Compare, JudgesAGradientThatVanishesByTheOthers) {
  plan::Plan plan;
  plan.weights = {{{"query", "key"}, {{{1}, {1}}, {1}}, plan::Gradient::Local}};
  const auto errorOfKey = [&](float actual, float expected) {
    const Output gradients[] = {{sliceOf({0, 1}, {0, 1}, {2})},
                                {sliceOf({0, 1}, {0, 1}, {actual})}};
    const HostMatrix sums[] = {{1, 1, {2}}, {1, 1, {expected}}};
    return compareGradients(plan, gradients, sums).relativeError;
  };
  EXPECT_NEAR(errorOfKey(-1e-7F, 1e-7F), 2e-7 / std::sqrt(2.0), 1e-9);
  EXPECT_NEAR(errorOfKey(1, 0), 1 / std::sqrt(2.0), 1e-9);
  // Small is not zero.
  EXPECT_NEAR(errorOfKey(2e-3F, 1e-3F), 1, 1e-6);
}

TEST(Compare, JudgesAnInputsGradientThatVanishesByTheOtherInputs) {
  using enum plan::Tensor::Role;
  plan::Plan plan;
  plan.tensors = {{.name = "y", .role = Output},
                  {.name = "grad.value", .role = InputGradient},
                  {.name = "grad.key", .role = InputGradient}};
  const auto errorOf = [&](float output, float key) {
    const harness::Output results[] = {{sliceOf({0, 1}, {0, 1}, {output})},
                                       {sliceOf({0, 1}, {0, 1}, {2})},
                                       {sliceOf({0, 1}, {0, 1}, {key})}};
    const HostMatrix expected[] = {{1, 1, {0}}, {1, 1, {2}}, {1, 1, {0}}};
    return compareResults(plan, results, expected).relativeError;
  };
  EXPECT_NEAR(errorOf(0, 1e-7F), 1e-7 / std::sqrt(2.0), 1e-9);
  EXPECT_NEAR(errorOf(0, 1), 1 / std::sqrt(2.0), 1e-9);
  // An output gets no such allowance.
  EXPECT_TRUE(std::isinf(errorOf(1e-7F, 0)));
}

} // namespace
} // namespace tpo::harness
