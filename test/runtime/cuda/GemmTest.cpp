#include "runtime/cuda/Rig.h"

#include <numeric>

namespace tpo::runtime::cuda {
namespace {

using namespace kernels;

/// A linear layer's three GEMMs, on fewer rows than the kernels were made for.
void runLayer(Rig &rig, int64_t rows, int64_t inputs, int64_t outputs) {
  const Operand input = rig.input(rows, inputs);
  const Operand output = rig.output(rows, outputs);
  const Operand outputGrad = rig.input(rows, outputs);
  const Operand inputGrad = rig.output(rows, inputs);
  const Matrix weight = rig.weight(outputs, inputs);
  const Matrix bias = rig.weight(outputs);
  // Tensor cores truncate what they add up, so a long sum is less exact than the CPU's.
  float *const gradient = rig.gradient(outputs * inputs, 0.1F);
  rig.load(rows + 9);
  rig.run(
      {KernelCall(gemm, rows, {input, weight, output}).set(gemm.bias, bias),
       KernelCall(gemm, rows, {outputGrad, weight, inputGrad}).set(gemm.transposesWeight, true),
       KernelCall(weightGrad, rows, {outputGrad, input}).setGradient(weightGrad.weight, gradient)});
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
      const Matrix weight = rig.weight(outputs, inputs);
      rig.load(rows);
      rig.run({KernelCall(gemm, rows, {input, weight, output}).set(gemm.bias, rig.weight(outputs)),
               KernelCall(gemm, rows, {input, weight, rig.output(rows, outputs)})});
    });
}

/// Both passes of a stack whose parts have these widths, each with an adapter of `rank`.
void runAdapted(Rig &rig, int64_t rows, int64_t inputs, const std::vector<int64_t> &parts,
                int64_t rank) {
  const int64_t outputs = std::reduce(parts.begin(), parts.end());
  const int64_t ranks = rank * std::ssize(parts);
  const Matrix weight = rig.weight(outputs, inputs);
  const Matrix down = rig.weight(ranks, inputs);
  KernelCall forward(adaptedGemm);
  KernelCall backward(adaptedGemm);
  // `low` may round the other way, and so may the update where that is a GEMM of its own.
  forward
      .bind(rows, {rig.input(rows, inputs, 0.25F),
                   weight,
                   down,
                   {},
                   rig.output(rows, ranks),
                   rig.output(rows, outputs, 3)})
      .set(adaptedGemm.bias, rig.weight(outputs));
  backward
      .bind(rows, {rig.input(rows, outputs, 0.25F),
                   weight,
                   down,
                   {},
                   rig.output(rows, ranks),
                   rig.output(rows, inputs, 3)})
      .set(adaptedGemm.transposesWeight, true);
  for (size_t index = 0; index < parts.size(); ++index) {
    const Matrix up = rig.weight(parts[index], rank);
    for (KernelCall *call : {&forward, &backward})
      call->set(adaptedGemm.ups[index], up)
          .setShare(adaptedGemm.ups[index], {{0, parts[index]}})
          .set(adaptedGemm.scale, 0.75);
  }
  rig.load(rows);
  rig.run({forward, backward});
}

TEST_P(KernelTest, AdaptedGemms) {
  // Few rows, and a rank that TMA cannot take, run in the library.
  compare([](Rig &rig) { runAdapted(rig, 70, 72, {64, 16, 16}, 8); });
  compare([](Rig &rig) { runAdapted(rig, 600, 72, {40, 40}, 3); });
  // A depth too short to wait in, parts that end inside a tile, ranks of several steps, and more
  // tiles than one wave.
  compare([](Rig &rig) { runAdapted(rig, 515, 72, {200, 24, 24}, 16); });
  compare([](Rig &rig) { runAdapted(rig, 700, 328, {264, 264}, 72); });
  compare([](Rig &rig) { runAdapted(rig, 4099, 264, {1032}, 8); });
}

TEST_F(GpuTest, APassSeesWeightsThatThePreviousKernelWrote) {
  compare({}, [](Rig &rig) {
    constexpr int64_t rows = 8;
    constexpr int64_t width = 2048;
    const Operand input = rig.input(rows, width);
    const Operand fresh = rig.input(width, width);
    rig.load(rows);
    // Past the first turn, the host is ahead of the GPU.
    std::vector<std::pair<KernelCall, KernelCall>> turns;
    while (turns.size() < 4) {
      const Operand weight = rig.output(width, width, 0);
      turns.emplace_back(rig.prepare({copy, width, {fresh, weight}}),
                         rig.prepare({gemm, rows, {input, weight, rig.output(rows, width)}}));
    }
    for (auto &[write, multiply] : turns) {
      write();
      rig.setLengths({rows});
      multiply();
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
