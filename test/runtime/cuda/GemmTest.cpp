#include "runtime/cuda/Rig.h"

namespace tpo::runtime::cuda {
namespace {

/// A linear layer's three GEMMs, on fewer rows than the kernels were made for.
void runLayer(Rig &rig, int64_t rows, int64_t inputs, int64_t outputs) {
  const Operand input = rig.input(rows, inputs);
  const Operand output = rig.output(rows, outputs);
  const Operand outputGrad = rig.input(rows, outputs);
  const Operand inputGrad = rig.output(rows, inputs);
  const void *weight = rig.weight(outputs * inputs);
  Kernels &kernels =
      rig.load({plan::Gemm{.input = input, .bias = 0, .output = output},
                plan::Gemm{.input = outputGrad, .output = inputGrad, .transposesWeight = true},
                plan::WeightGrad{outputGrad, input}},
               rows + 9);
  kernels.gemm({rows, input, weight, rig.weight(outputs), output});
  kernels.gemm({rows, outputGrad, weight, nullptr, inputGrad, true});
  // Tensor cores truncate what they add up, so a long sum is less exact than the CPU's.
  kernels.weightGrad({rows, outputGrad, input, rig.gradient(outputs * inputs, 0.1F)});
}

TEST_P(KernelTest, LinearLayer) {
  for (const auto &size :
       {std::array<int64_t, 3>{1, 64, 64}, {3, 5, 7}, {131, 256, 256}, {4099, 128, 72}})
    compare([&](Rig &rig) { runLayer(rig, size[0], size[1], size[2]); });
}

TEST_P(KernelTest, GemmsOfFewRows) {
  // Rows, inputs and outputs: depths that fill the stages many times over or part of one, tiles
  // that end early, and every count of rows at which the kernel changes.
  for (const auto &size : {std::array<int64_t, 3>{1, 8, 8},
                           {8, 200, 72},
                           {9, 20000, 72},
                           {17, 1096, 1288},
                           {33, 72, 5128},
                           {49, 2056, 8456},
                           {64, 520, 3000},
                           {65, 64, 64}})
    compare([&](Rig &rig) {
      const auto [rows, inputs, outputs] = size;
      const Operand input = rig.input(rows, inputs);
      const Operand output = rig.output(rows, outputs);
      const void *weight = rig.weight(outputs * inputs);
      Kernels &kernels = rig.load({plan::Gemm{.input = input, .bias = 0, .output = output},
                                   plan::Gemm{.input = input, .output = output}},
                                  rows);
      const void *bias = rig.weight(outputs);
      const Operand unbiased = rig.output(rows, outputs);
      kernels.gemm({rows, input, weight, bias, output});
      kernels.gemm({rows, input, weight, nullptr, unbiased});
    });
}

TEST_F(GpuTest, APassSeesWeightsThatThePreviousKernelWrote) {
  compare({}, [](Rig &rig) {
    constexpr int64_t rows = 8;
    constexpr int64_t width = 2048;
    const Operand input = rig.input(rows, width);
    const Operand fresh = rig.input(width, width);
    Kernels &kernels = rig.load(
        {plan::Copy{}, plan::Gemm{.input = input, .output = rig.input(rows, width)}}, rows);
    // Past the first turn, the host is ahead of the GPU.
    std::array<std::pair<Operand, Operand>, 4> turns;
    for (auto &turn : turns)
      turn = {rig.output(width, width, 0), rig.output(rows, width)};
    for (const auto &[weight, output] : turns) {
      const RowRun all{.rows = width};
      kernels.copy({{&all, 1}, fresh, weight});
      rig.setLengths({rows});
      kernels.gemm({rows, input, weight.matrix().data, nullptr, output});
    }
  });
}

TEST_F(GpuTest, HeadOverAnOddVocabulary) {
  for (const plan::DType dtype : {plan::DType::BF16, plan::DType::F16})
    for (const int64_t columns : {25129, 25128, 16753, 16752})
      compare({dtype}, [&](Rig &rig) { runLayer(rig, 37, 64, columns); });
}

} // namespace
} // namespace tpo::runtime::cuda
