// The gated activations in the persistent multi-GEMM kernel's epilogue.
#include "device/cpu/Elements.h"
#include "device/cuda/fused/MultiGemm.h"
#include "runtime/cuda/Rig.h"

#include <cmath>
#include <numbers>
#include <numeric>

namespace tpo::runtime::cuda {
namespace {

using namespace kernels;

double applyExactly(plan::Activation function, double x) {
  switch (function) {
  case plan::Activation::Silu:
    return x / (1 + std::exp(-x));
  case plan::Activation::Gelu:
    return x / 2 * std::erfc(-x / std::numbers::sqrt2);
  case plan::Activation::GeluTanh:
    return x / 2 * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (x + (0.044715 * x * x * x))));
  case plan::Activation::Relu:
    break;
  }
  return std::max(x, 0.0);
}

void computeOnHost(plan::DType dtype, const MultiGemmProduct &product) {
  const cpu::Elements elements(dtype);
  const GemmCall &call = product.gemm;
  const int64_t depth = call.input.columns;
  const int64_t columns = call.output.columns;
  std::vector<float> weight(2 * columns * depth);
  std::vector<float> bias(2 * columns);
  elements.load(call.weight, weight);
  if (call.bias != nullptr)
    elements.load(call.bias, bias);

  std::vector<float> input(depth);
  for (int64_t row = 0; row < call.rows; ++row) {
    elements.loadBlock(call.input, {row, 1}, {0, depth}, input.data());
    std::vector<float> sums = bias;
    for (int64_t column = 0; column < 2 * columns; ++column)
      sums[column] += std::inner_product(input.begin(), input.end(), &weight[column * depth], 0.0F);
    for (const int half : {0, 1})
      if (product.halves[half].data != nullptr)
        elements.storeBlock(&sums[half * columns], product.halves[half], {row, 1}, {0, columns});
    for (int64_t column = 0; column < columns; ++column)
      sums[column] = static_cast<float>(applyExactly(product.activation.value(), sums[column]) *
                                        sums[columns + column]);
    elements.storeBlock(sums.data(), call.output, {row, 1}, {0, columns});
  }
}

void computeOnGpu(Rig &rig, const MultiGemmProduct &product, int sms) {
  CounterValue done{static_cast<uint32_t *>(rig.indices({0}).data), 0};
  CounterValue tickets{static_cast<uint32_t *>(rig.indices({0}).data), 0};
  const MultiGemmStage stage{.rows = {0, product.gemm.rows}, .done = &done};
  check(cudaDeviceSynchronize(), "upload the operands");
  MultiGemm(rig.setting.dtype)
      .launch({.products = {&product, 1}, .stages = {&stage, 1}, .tickets = &tickets}, sms,
              rig.stream());
}

class EpilogueTest : public GpuTest, public testing::WithParamInterface<plan::Activation> {};

TEST_P(EpilogueTest, MatchesTheHost) {
  if (!isHopper())
    GTEST_SKIP() << "the multi-GEMM kernel needs a Hopper GPU";
  // No tile divides either, and the last warp has only some of its rows.
  constexpr int64_t rows = 300;
  constexpr int64_t columns = 200;
  constexpr int64_t depth = 72;
  // One pair of SMs takes wide tiles, and many take narrow ones.
  for (const int sms : {2, 64})
    for (const plan::DType dtype : {plan::DType::BF16, plan::DType::F16})
      for (const bool hasBias : {false, true})
        for (const bool keepsHalves : {false, true}) {
          SCOPED_TRACE(concat(sms, " SMs, ", toString(dtype), hasBias ? ", bias" : "",
                              keepsHalves ? ", halves" : ""));
          compare({dtype, 8}, [&](Rig &rig) {
            MultiGemmProduct product{
                {rows, rig.input(rows, depth, 0.25F), rig.weight(2 * columns, depth).data,
                 hasBias ? rig.weight(2 * columns).data : nullptr, rig.output(rows, columns)},
                GetParam()};
            if (keepsHalves)
              product.halves = {rig.output(rows, columns), rig.output(rows, columns)};
            rig.isGpu ? computeOnGpu(rig, product, sms) : computeOnHost(dtype, product);
          });
        }
}

INSTANTIATE_TEST_SUITE_P(Gpu, EpilogueTest,
                         testing::Values(plan::Activation::Silu, plan::Activation::Gelu,
                                         plan::Activation::GeluTanh, plan::Activation::Relu),
                         [](const auto &info) { return std::string(toString(info.param)); });

} // namespace
} // namespace tpo::runtime::cuda
