#pragma once

#include "kernels/Descriptor.h"

namespace tpo::kernels {

/// One pass that computes sum = input + bias + residual in f32, rounds it to the plan's type, and
/// gives normed = sum / sqrt(mean(sum^2) + epsilon) * (offset + norm) + normBias. With an `inbox`
/// this is the reduce step: `input` is this rank's partial sum, and all ranks' are added in rank
/// order first.
struct ReduceAddNorm : Kernel {
  ReduceAddNorm()
      : Kernel("reduce_add_norm", {.suitsSideLane = true,
                                   .takesWaits = true,
                                   .joinsExchange = true,
                                   .takesRowCount = true}) {}

  BufferOperand input = reads("input");
  BufferOperand inbox = readsPeers("inbox", input);
  WeightOperand bias = readsWeight("bias", optional({.like = input}));
  BufferOperand residual = reads("residual", optional({.like = input}));
  BufferOperand sum = writes("sum", optional({.like = input}));
  WeightOperand norm = readsWeight("norm", optional({.like = input}));
  WeightOperand normBias = readsWeight("norm_bias", optional({.like = input}));
  BufferOperand normed = writes("normed", {.with = norm, .like = input});
  Attribute<double> epsilon = needs<double>("epsilon", norm);
  /// The sum has its mean subtracted first, which makes the norm a LayerNorm.
  Attribute<bool> isCentered = takes<bool>("is_centered");
  Attribute<double> offset = takes<double>("offset");

  void verify(const LaunchScope &scope) const override;
  Launcher prepare(cpu::Context &context, const Arguments &shapes) const;
  Launcher prepare(cuda::Context &context, const Arguments &shapes) const;
};
inline const ReduceAddNorm reduceAddNorm;

/// Adds all ranks' partial `outputGrad` as `ReduceAddNorm` does, takes the sum back through the
/// norm of `input`, whose statistics it computes again, and adds `residual`.
struct NormGrad : Kernel {
  NormGrad() : Kernel("norm_grad", {.suitsSideLane = true, .joinsExchange = true}) {}

  BufferOperand outputGrad = reads("output_grad");
  BufferOperand inbox = readsPeers("inbox", outputGrad);
  BufferOperand input = reads("input", {.like = outputGrad});
  WeightOperand norm = readsWeight("norm", {.like = input, .gradientFrom = outputGrad});
  WeightOperand normBias =
      addsToGradient("norm_bias", optional({.like = input, .gradientFrom = outputGrad}));
  BufferOperand residual = reads("residual", optional({.like = input}));
  BufferOperand inputGrad = writes("input_grad", {.like = input});
  Attribute<double> epsilon = needs<double>("epsilon");
  Attribute<bool> isCentered = takes<bool>("is_centered");
  Attribute<double> offset = takes<double>("offset");

  void verify(const LaunchScope &scope) const override;
  Launcher prepare(cpu::Context &context, const Arguments &shapes) const;
  Launcher prepare(cuda::Context &context, const Arguments &shapes) const;
};
inline const NormGrad normGrad;

} // namespace tpo::kernels
