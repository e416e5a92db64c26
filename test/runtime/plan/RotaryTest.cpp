// The expected frequencies are those of transformers 5.27, for a head of 16 and a base of 500,000.
#include "plan/Rotary.h"

#include <gmock/gmock.h>

namespace tpo::plan {
namespace {

using Kind = RotaryScaling::Kind;

void expectFrequencies(const RotaryScaling &scaling, const std::vector<double> &expected) {
  const std::vector<float> actual = rotaryFrequencies(500000, 16, scaling);
  ASSERT_EQ(actual.size(), expected.size());
  for (size_t pair = 0; pair < actual.size(); ++pair)
    EXPECT_NEAR(actual[pair] / expected[pair], 1, 1e-6) << "pair " << pair;
}

TEST(Rotary, LinearSlowsEveryPair) {
  expectFrequencies({.kind = Kind::Linear, .factor = 4},
                    {0.25, 0.04848069, 0.009401508, 0.001823166, 0.0003535534, 6.856205e-05,
                     1.329574e-05, 2.578346e-06});
}

TEST(Rotary, Llama3BlendsByWavelength) {
  expectFrequencies({.kind = Kind::Llama3, .factor = 8, .originalPositions = 8192},
                    {1, 0.1939228, 0.03760603, 0.007292665, 0.000524846, 3.428102e-05, 6.64787e-06,
                     1.289173e-06});
}

TEST(Rotary, YarnBlendsByPair) {
  RotaryScaling yarn{.kind = Kind::Yarn, .factor = 4, .originalPositions = 32768};
  expectFrequencies(yarn, {1, 0.1939228, 0.03760603, 0.007292665, 0.00106066, 0.0001371241,
                           1.329574e-05, 2.578346e-06});
  yarn.truncates = false;
  expectFrequencies(yarn, {1, 0.1939228, 0.03760603, 0.007292665, 0.0009650704, 8.980012e-05,
                           1.329574e-05, 2.578346e-06});
}

TEST(Rotary, ListedIgnoresTheBase) {
  const std::vector<double> listed{3, 1, 0.5, -0.25, 0.1, 1e-3, 1e-5, 1e-9};
  expectFrequencies({.kind = Kind::Listed, .frequencies = listed}, listed);
}

} // namespace
} // namespace tpo::plan
