#include "kernels/gemm/Gemm.h"

#include "kernels/gemm/AdaptedGemm.h"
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

void verifyGemm(const auto &kernel, const LaunchScope &scope) {
  const bool transposes = scope.launch[kernel.transposesWeight];
  verifyProduct(scope, transposes ? kernel.output : kernel.input, kernel.weight,
                transposes ? kernel.input : kernel.output);
  if (!scope.launch.has(kernel.bias))
    return;
  scope.place.require(!transposes, "a GEMM with a transposed weight has no bias");
  scope.requireSame(kernel.bias, kernel.output);
  scope.requireInterleavedAlike(kernel.output, kernel.bias);
}

plan::Work workOfGemm(const auto &kernel, const plan::Binding &binding,
                      const plan::Launch &launch) {
  return {.gemmKind =
              launch[kernel.transposesWeight] ? plan::GemmKind::InputGrad : plan::GemmKind::Forward,
          .inputColumns = binding.columnsOf(launch[kernel.input]).count,
          .outputColumns = binding.columnsOf(launch[kernel.output]).count};
}

} // namespace

void Gemm::verify(const LaunchScope &scope) const { verifyGemm(*this, scope); }

plan::Work Gemm::workOf(const plan::Binding &binding, const plan::Launch &launch) const {
  return workOfGemm(*this, binding, launch);
}

void ScaledGemm::verify(const LaunchScope &scope) const {
  verifyGemm(*this, scope);
  scope.place.require(!scope.launch.has(addend) || scope.bufferOf(output).groups == 1,
                      "a GEMM with an addend cannot write interleaved parts");
}

plan::Work ScaledGemm::workOf(const plan::Binding &binding, const plan::Launch &launch) const {
  return workOfGemm(*this, binding, launch);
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
  const auto &launch = std::get<Launch>(operation);
  const auto read = [&](const auto &kernel) -> Gemm {
    return {launch[kernel.input], launch[kernel.weight],
            launch.has(kernel.bias) ? std::optional(launch[kernel.bias]) : std::nullopt,
            launch[kernel.output], launch[kernel.transposesWeight]};
  };
  return launch.is(kernels::gemm) ? read(kernels::gemm) : read(kernels::adaptedGemm);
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
