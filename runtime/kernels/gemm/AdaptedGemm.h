#pragma once

#include "device/AdapterCall.h"
#include "kernels/Descriptor.h"

namespace tpo::kernels {

/// A GEMM with LoRA adapters, one for each of up to three consecutive parts of the weight's rows.
/// `down` stacks their first halves, and part i of `low` belongs to `up<i>`:
///
///     low = scale * input * down^T
///     output = input * weight^T + bias, and its part i += (part i of low) * up_i^T
///
/// With `transposes_weight` it is the gradient of that input:
///
///     part i of low = scale * (part i of input) * up_i
///     output = input * weight + low * down
///
/// It can be a stage of a direct schedule's kernel, but is in no fused group.
struct AdaptedGemm : Kernel {
  AdaptedGemm() : Kernel("adapted_gemm", {.kind = plan::KernelClass::Gemm}) {}

  BufferOperand input = reads("input");
  WeightOperand weight = readsWeight("weight");
  WeightOperand bias = readsWeight("bias", {.isOptional = true, .isVector = true});
  WeightOperand down = readsWeight("down");
  std::array<WeightOperand, plan::maxAdapterParts> ups{readsWeight("up0"),
                                                       readsWeight("up1", {.isOptional = true}),
                                                       readsWeight("up2", {.isOptional = true})};
  BufferOperand low = writes("low");
  BufferOperand output = writes("output");
  Attribute<bool> transposesWeight = takes<bool>("transposes_weight");
  Attribute<double> scale = takes<double>("scale", 1);

  void verify(const LaunchScope &scope) const override;
  plan::Work workOf(const plan::Binding &binding, const plan::Launch &launch) const override;
  Launcher prepare(cpu::Context &context, const Arguments &shapes) const;
  Launcher prepare(cuda::Context &context, const Arguments &shapes) const;

  [[nodiscard]] runtime::GemmCall gemmOf(const Arguments &args) const;
  [[nodiscard]] runtime::AdapterCall adapterOf(const Arguments &args) const;

  /// One of the plain GEMMs that it can run as. It may add to its own output.
  struct Product {
    runtime::GemmCall call;
    float scale = 1;
    bool accumulates = false;
    /// Where its input and its output start in a row of their buffers.
    int64_t inputColumn = 0;
    int64_t outputColumn = 0;
  };
  /// In order.
  void forEachProduct(const Arguments &args, const std::function<void(const Product &)> &run) const;
};
inline const AdaptedGemm adaptedGemm;

} // namespace tpo::kernels
