#pragma once

#include "kernels/Descriptor.h"

namespace tpo::kernels {

/// output = function(input) * multiplier
struct Activate : Kernel {
  Activate() : Kernel("activate", {.isElementWise = true}) {}

  BufferOperand input = reads("input");
  BufferOperand multiplier = reads("multiplier", optional({.like = input}));
  BufferOperand output = writes("output", {.like = input});
  Attribute<plan::Activation> function = needs<plan::Activation>("function");

  std::optional<plan::GatedActivation>
  asGatedActivation(const plan::Launch &launch) const override {
    return {{launch[function], launch[input], launch[multiplier], launch[output]}};
  }
  Launcher prepare(cpu::Context &context, const Arguments &shapes) const;
  Launcher prepare(cuda::Context &context, const Arguments &shapes) const;
};
inline const Activate activate;

/// inputGrad = outputGrad * multiplier * function'(input)
/// multiplierGrad = outputGrad * function(input)
struct ActivateGrad : Kernel {
  ActivateGrad() : Kernel("activate_grad", {.isElementWise = true}) {}

  BufferOperand outputGrad = reads("output_grad");
  BufferOperand input = reads("input", {.like = outputGrad});
  BufferOperand multiplier = reads("multiplier", optional({.like = input}));
  BufferOperand inputGrad = writes("input_grad", {.like = input});
  BufferOperand multiplierGrad = writes("multiplier_grad", optional({.like = multiplier}));
  Attribute<plan::Activation> function = needs<plan::Activation>("function");

  Launcher prepare(cpu::Context &context, const Arguments &shapes) const;
  Launcher prepare(cuda::Context &context, const Arguments &shapes) const;
};
inline const ActivateGrad activateGrad;

} // namespace tpo::kernels
