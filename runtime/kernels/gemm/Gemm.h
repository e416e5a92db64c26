#pragma once

#include "kernels/Descriptor.h"

namespace tpo::kernels {

/// output = input * weight^T + bias. `plan::Gemm` says how several of its launches run as one.
struct Gemm : Kernel {
  Gemm() : Kernel("gemm", {.kind = plan::KernelClass::Gemm}) {}

  BufferOperand input = reads("input", {.takesInterleaved = true});
  WeightOperand weight = readsWeight("weight");
  WeightOperand bias = readsWeight("bias", {.isOptional = true, .isVector = true});
  BufferOperand output = writes("output", {.takesInterleaved = true});
  /// output = input * weight, which is the gradient of a layer's input.
  Attribute<bool> transposesWeight = takes<bool>("transposes_weight");

  void verify(const LaunchScope &scope) const override;
  plan::Work workOf(const plan::Binding &binding, const plan::Launch &launch) const override;
  Launcher prepare(cpu::Context &context, const Arguments &shapes) const;
  Launcher prepare(cuda::Context &context, const Arguments &shapes) const;
};
inline const Gemm gemm;

/// output = scale * input * weight^T + bias + addend. It is in no fused group.
struct ScaledGemm : Kernel {
  ScaledGemm() : Kernel("scaled_gemm", {.kind = plan::KernelClass::Gemm}) {}

  BufferOperand input = reads("input", {.takesInterleaved = true});
  WeightOperand weight = readsWeight("weight");
  WeightOperand bias = readsWeight("bias", {.isOptional = true, .isVector = true});
  BufferOperand output = writes("output", {.takesInterleaved = true});
  BufferOperand addend = reads("addend", {.isOptional = true, .like = output});
  Attribute<bool> transposesWeight = takes<bool>("transposes_weight");
  Attribute<double> scale = takes<double>("scale", 1);

  void verify(const LaunchScope &scope) const override;
  plan::Work workOf(const plan::Binding &binding, const plan::Launch &launch) const override;
  Launcher prepare(cpu::Context &context, const Arguments &shapes) const;
  Launcher prepare(cuda::Context &context, const Arguments &shapes) const;
};
inline const ScaledGemm scaledGemm;

/// The weight's gradient += scale * outputGrad^T * input. Each launch reads and writes the whole
/// gradient, so prefer `Rows::allBlocks`.
struct WeightGrad : Kernel {
  WeightGrad() : Kernel("weight_grad", {.kind = plan::KernelClass::Gemm}) {}

  BufferOperand outputGrad = reads("output_grad", {.takesInterleaved = true});
  BufferOperand input = reads("input");
  WeightOperand weight = addsToGradient("weight", {.gradientFrom = outputGrad});
  Attribute<double> scale = takes<double>("scale", 1);
  /// A factor is a partial sum, so each rank adds only its share of the gradient.
  Attribute<bool> isShare = takes<bool>("is_share");

  void verify(const LaunchScope &scope) const override;
  plan::Work workOf(const plan::Binding &binding, const plan::Launch &launch) const override;
  Launcher prepare(cpu::Context &context, const Arguments &shapes) const;
  Launcher prepare(cuda::Context &context, const Arguments &shapes) const;
};
inline const WeightGrad weightGrad;

/// The bias's gradient += the sum of each column.
struct BiasGrad : Kernel {
  BiasGrad() : Kernel("bias_grad") {}

  BufferOperand outputGrad =
      reads("output_grad", {.takesAnyFloat = true, .takesInterleaved = true});
  WeightOperand bias = addsToGradient(
      "bias", {.like = outputGrad, .gradientFrom = outputGrad, .takesAnyFloat = true});

  void verify(const LaunchScope &scope) const override;
  Launcher prepare(cpu::Context &context, const Arguments &shapes) const;
  Launcher prepare(cuda::Context &context, const Arguments &shapes) const;
};
inline const BiasGrad biasGrad;

} // namespace tpo::kernels
