// Plans pick the attention layout by GPU, so only this test runs both on one.
#include "cuda/Attention.h"

#include <bit>
#include <cmath>
#include <gtest/gtest.h>
#include <random>

namespace tpo::runtime::cuda {
namespace {

constexpr int64_t headDim = 64;
constexpr int64_t queryHeads = 4;
constexpr int64_t keyHeads = 2;
constexpr int64_t capacity = 2500;
/// Q, K and V side by side, so that no pitch equals its width.
constexpr int64_t pitch = (queryHeads + (2 * keyHeads)) * headDim;
constexpr int64_t keyColumn = queryHeads * headDim;
constexpr int64_t valueColumn = keyColumn + (keyHeads * headDim);
constexpr uint16_t nanBits = 0xFFFF;

float fromBf16(uint16_t bits) { return std::bit_cast<float>(uint32_t{bits} << 16U); }

std::vector<double> attend(const std::vector<uint16_t> &qkv, int64_t firstKey, int64_t token,
                           int64_t head) {
  const auto at = [&](int64_t row, int64_t column) { return fromBf16(qkv[row * pitch + column]); };
  const int64_t group = head / (queryHeads / keyHeads) * headDim;
  std::vector<double> result(headDim);
  double total = 0;
  for (int64_t key = firstKey; key <= token; ++key) {
    double score = 0;
    for (int64_t index = 0; index < headDim; ++index)
      score += at(token, head * headDim + index) * at(key, keyColumn + group + index);
    const double weight = std::exp(score / std::sqrt(double{headDim}));
    total += weight;
    for (int64_t index = 0; index < headDim; ++index)
      result[index] += weight * at(key, valueColumn + group + index);
  }
  for (double &value : result)
    value /= total;
  return result;
}

class AttentionTest : public testing::TestWithParam<std::tuple<AttentionLayout, int64_t>> {
protected:
  void SetUp() override {
    if (int count = 0; cudaGetDeviceCount(&count) != cudaSuccess || count == 0) {
      const char *required = std::getenv("TPO_REQUIRE_GPU");
      ASSERT_FALSE(required && std::string_view(required) == "1") << "there is no GPU";
      GTEST_SKIP() << "there is no GPU";
    }
    if (layout == AttentionLayout::Packed && bestAttentionLayout() != layout)
      GTEST_SKIP() << "cuDNN takes no packed sequences on this GPU";
  }

  [[nodiscard]] std::vector<uint16_t> run(const std::vector<uint16_t> &qkv,
                                          const std::vector<int32_t> &starts) const {
    std::vector<uint16_t> output(capacity * keyColumn);
    const Memory deviceQkv = allocate(2 * capacity * pitch);
    const Memory deviceOutput = allocate(2 * capacity * keyColumn);
    const Memory deviceStarts = allocate(4 * (capacity + 1));
    check(cudaMemcpy(deviceQkv.get(), qkv.data(), 2 * qkv.size(), cudaMemcpyDefault), "copy");
    check(cudaMemcpy(deviceStarts.get(), starts.data(), 4 * starts.size(), cudaMemcpyDefault),
          "copy");
    check(cudaMemset(deviceOutput.get(), nanByte, 2 * output.size()), "fill");

    const AttentionCall call{{deviceQkv.get(), keyColumn, pitch},
                             {deviceQkv.get() + 2 * keyColumn, keyHeads * headDim, pitch},
                             {deviceQkv.get() + 2 * valueColumn, keyHeads * headDim, pitch},
                             {deviceOutput.get(), keyColumn, keyColumn},
                             headDim,
                             window};
    Attentions attentions(plan::DType::BF16, capacity, layout);
    attentions.prepare(call);
    attentions.launch(call, starts, reinterpret_cast<int32_t *>(deviceStarts.get()), nullptr);
    check(cudaMemcpy(output.data(), deviceOutput.get(), 2 * output.size(), cudaMemcpyDefault),
          "copy");
    return output;
  }

  const AttentionLayout layout = std::get<0>(GetParam());
  const int64_t window = std::get<1>(GetParam());
};

TEST_P(AttentionTest, MatchesTheDefinitionAndStaysInsideTheBatch) {
  std::vector<int32_t> starts = {0, 1, 131, 138};
  while (starts.size() < 1200)
    starts.push_back(starts.back() + 1);
  starts.push_back(starts.back() + 300);

  std::vector<uint16_t> qkv(capacity * pitch, nanBits);
  std::mt19937 random(7);
  std::normal_distribution<float> normal;
  std::generate_n(qkv.begin(), starts.back() * pitch,
                  [&] { return std::bit_cast<uint32_t>(normal(random)) >> 16U; });

  const std::vector<uint16_t> output = run(qkv, starts);
  for (int64_t token = 0; token < starts.back(); ++token) {
    const int64_t start = *(std::ranges::upper_bound(starts, token) - 1);
    const int64_t firstKey = window == 0 ? start : std::max(start, token - window + 1);
    for (int64_t column = 0; column < keyColumn; column += headDim) {
      const std::vector<double> expected = attend(qkv, firstKey, token, column / headDim);
      for (int64_t index = 0; index < headDim; ++index)
        ASSERT_NEAR(fromBf16(output[token * keyColumn + column + index]), expected[index], 0.03)
            << "token " << token << ", column " << column + index;
    }
  }
  EXPECT_EQ(std::count(output.begin() + starts.back() * keyColumn, output.end(), nanBits),
            (capacity - starts.back()) * keyColumn);
}

std::string nameOf(const testing::TestParamInfo<AttentionTest::ParamType> &info) {
  const auto [layout, window] = info.param;
  return concat(layout == AttentionLayout::Packed ? "Packed" : "Staged", "Window", window);
}

INSTANTIATE_TEST_SUITE_P(Gpu, AttentionTest,
                         testing::Combine(testing::Values(AttentionLayout::Packed,
                                                          AttentionLayout::Staged),
                                          testing::Values(0, 5)),
                         nameOf);

} // namespace
} // namespace tpo::runtime::cuda
