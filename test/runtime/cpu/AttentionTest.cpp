#include "runtime/cpu/Stored.h"

#include <numeric>

namespace tpo::runtime::cpu {
namespace {

using namespace kernels;

/// One head of size 1.
std::vector<float> attend(const std::vector<float> &queries, const std::vector<float> &keys,
                          const std::vector<float> &values, const std::vector<int32_t> &starts,
                          int64_t window = 0) {
  Stored query(1, queries);
  Stored key(1, keys);
  Stored value(1, values);
  Stored output = Stored::unwritten(starts.back(), 1);
  run(KernelCall(attention, starts.back(), {query, key, value, output})
          .set(attention.headDim, 1)
          .set(attention.window, window),
      F32, {starts});
  return output.values();
}

TEST(CpuAttention, SeesOnlyEarlierTokensOfItsOwnSequence) {
  const std::vector<float> zeros(5);
  EXPECT_THAT(attend(zeros, zeros, {3, 5, 10, 100, 200}, {0, 3, 5}), isNear({3, 4, 6, 100, 150}));
}

TEST(CpuAttention, ScalesScoresAndSharesKeysBetweenHeads) {
  // Four heads of size 4 on two KV heads. Head 1 scores its keys 0 and 2 ln 3 / sqrt(4).
  std::vector<float> queries(2 * 16);
  queries[16 + 4] = 2 * std::log(3.0F);
  std::vector<float> keys(2 * 8);
  keys[8] = 1;
  Stored query(16, queries);
  Stored key(8, keys);
  Stored value(8, {0, 0, 0, 0, 0, 0, 0, 0, 4, 0, 0, 0, 0, 0, 0, 10});
  Stored output = Stored::unwritten(2, 16);
  run(KernelCall(attention, 2, {query, key, value, output}).set(attention.headDim, 4), F32,
      {std::array{0, 2}});
  std::vector<float> expected(16);
  expected.insert(expected.end(), {2, 0, 0, 0, 3, 0, 0, 0, 0, 0, 0, 5, 0, 0, 0, 5});
  EXPECT_THAT(output.values(), isNear(expected));
}

TEST(CpuAttention, AveragesItsWindowAcrossBlocks) {
  constexpr int32_t tokens = 700;
  const std::vector<float> zeros(tokens);
  std::vector<float> values(tokens);
  std::iota(values.begin(), values.end(), 0.0F);
  for (const int window : {1, 2, 300, 0}) {
    std::vector<float> expected(tokens);
    for (int token = 0; token < tokens; ++token) {
      const int first = window == 0 ? 0 : std::max(token - window + 1, 0);
      expected[token] = static_cast<float>(first + token) / 2;
    }
    EXPECT_THAT(attend(zeros, zeros, values, {0, tokens}, window), isNear(expected, 1e-3F));
  }
}

TEST(CpuAttention, ForgetsEarlierBlocksWhenAHugeScoreArrives) {
  constexpr int32_t tokens = 600;
  std::vector<float> keys(tokens);
  std::vector<float> values(tokens, 1);
  keys[300] = 1000;
  values[300] = 7;
  std::vector<float> expected(300, 1);
  expected.resize(tokens, 7);
  EXPECT_THAT(attend(std::vector<float>(tokens, 1), keys, values, {0, tokens}), isNear(expected));
}

} // namespace
} // namespace tpo::runtime::cpu
