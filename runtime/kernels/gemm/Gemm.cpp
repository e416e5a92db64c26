#include "kernels/gemm/Gemm.h"

#include "plan/Binding.h"
#include "plan/validate/StepScope.h"

namespace tpo::kernels {
namespace {

/// `stacked` = `plain` * `weight`^T
void verifyProduct(const LaunchScope &scope, BufferOperand plain, WeightOperand weight,
                   BufferOperand stacked) {
  scope.requireSame(scope.nameOf(plain), scope.widthsOf(plain), "a row of the weight",
                    scope.sizesOf({&scope.weightOf(weight).columns, 1}));
  scope.requireSame(scope.nameOf(stacked), scope.widthsOf(stacked), "a column of the weight",
                    scope.widthsOf(weight));
  scope.place.require(scope.bufferOf(plain).groups == 1, scope.nameOf(plain),
                      " cannot be a buffer whose parts are interleaved");
  scope.requireInterleavedAlike(stacked, weight);
}

} // namespace

void Gemm::verify(const LaunchScope &scope) const {
  const bool transposes = scope.launch[transposesWeight];
  verifyProduct(scope, transposes ? output : input, weight, transposes ? input : output);
  if (!scope.launch.has(bias))
    return;
  scope.place.require(!transposes, "a GEMM with a transposed weight has no bias");
  scope.requireSame(bias, output);
  scope.requireInterleavedAlike(output, bias);
}

plan::Work Gemm::workOf(const plan::Binding &binding, const plan::Launch &launch) const {
  return {.gemmKind =
              launch[transposesWeight] ? plan::GemmKind::InputGrad : plan::GemmKind::Forward,
          .inputColumns = binding.columnsOf(launch[input]).count,
          .outputColumns = binding.columnsOf(launch[output]).count};
}

void WeightGrad::verify(const LaunchScope &scope) const {
  verifyProduct(scope, input, weight, outputGrad);
}

plan::Work WeightGrad::workOf(const plan::Binding &binding, const plan::Launch &launch) const {
  return {.gemmKind = plan::GemmKind::WeightGrad,
          .inputColumns = binding.columnsOf(launch[input]).count,
          .outputColumns = binding.columnsOf(launch[outputGrad]).count};
}

void BiasGrad::verify(const LaunchScope &scope) const {
  scope.requireInterleavedAlike(outputGrad, bias);
}

} // namespace tpo::kernels

namespace tpo::plan {

bool isGemm(const Operation &operation) { return launchOf(kernels::gemm, operation) != nullptr; }

Gemm gemmOf(const Operation &operation) {
  const auto &kernel = kernels::gemm;
  const auto &launch = std::get<Launch>(operation);
  return {launch[kernel.input], launch[kernel.weight],
          launch.has(kernel.bias) ? std::optional(launch[kernel.bias]) : std::nullopt,
          launch[kernel.output], launch[kernel.transposesWeight]};
}

Launch launchOf(const Gemm &gemm) {
  const auto &kernel = kernels::gemm;
  return Launch(kernel)
      .set(kernel.input, gemm.input)
      .set(kernel.weight, gemm.weight)
      .set(kernel.bias, gemm.bias.value_or(View::absent))
      .set(kernel.output, gemm.output)
      .set(kernel.transposesWeight, gemm.transposesWeight);
}

} // namespace tpo::plan
