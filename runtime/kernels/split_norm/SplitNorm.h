// An RMS norm over a row whose columns are split over the ranks. Each rank sums its own columns,
// the ranks exchange those sums, and each adds them in rank order and finishes its own columns.
#pragma once

#include "kernels/Descriptor.h"

namespace tpo::kernels {

constexpr plan::OperandRule normSumsRule{.element = DType::F32, .columns = 2};

/// For each row, `sums` gets the sums over this rank's columns of input^2 and of
/// input * outputGrad * (offset + norm). Without `outputGrad` the second is 0.
struct NormSums : Kernel {
  NormSums() : Kernel("norm_sums", {.suitsSideLane = true}) {}

  BufferOperand input = reads("input");
  BufferOperand outputGrad = reads("output_grad", optional({.like = input}));
  WeightOperand norm = readsWeight("norm", {.with = outputGrad, .like = input});
  BufferOperand sums = writes("sums", normSumsRule);
  Attribute<double> offset = takes<double>("offset");

  Launcher prepare(cpu::Context &context, const Arguments &shapes) const;
  Launcher prepare(cuda::Context &context, const Arguments &shapes) const;
};
inline const NormSums normSums;

/// A kernel that finishes what `NormSums` began.
struct SplitNormKernel : Kernel {
  BufferOperand input = reads("input");
  BufferOperand sums = reads("sums", normSumsRule);
  /// Absent only if every rank has the whole row.
  BufferOperand inbox = readsPeers("inbox", sums);
  Attribute<double> epsilon = needs<double>("epsilon");
  Attribute<double> offset = takes<double>("offset");

  void verify(const LaunchScope &scope) const override;

  /// What the ranks' sums are divided by: the columns of all ranks, copies included. Ranks that
  /// hold copies of a KV head each add its squares. Their gradients are shares, whose products add
  /// up to the head's once, and so each takes its share of the term that those give.
  [[nodiscard]] int64_t summedColumns(const Arguments &args) const;

protected:
  explicit SplitNormKernel(std::string name) : Kernel(std::move(name), {.suitsSideLane = true}) {}
};

/// output = input / sqrt(mean(input^2) + epsilon) * (offset + norm), with the whole row's mean.
struct SplitNorm : SplitNormKernel {
  SplitNorm() : SplitNormKernel("split_norm") {}

  WeightOperand norm = readsWeight("norm", {.like = input});
  BufferOperand output = writes("output", {.like = input});

  Launcher prepare(cpu::Context &context, const Arguments &shapes) const;
  Launcher prepare(cuda::Context &context, const Arguments &shapes) const;
};
inline const SplitNorm splitNorm;

/// Its `sums` are those of a `NormSums` with the same `outputGrad`.
struct SplitNormGrad : SplitNormKernel {
  SplitNormGrad() : SplitNormKernel("split_norm_grad") {}

  BufferOperand outputGrad = reads("output_grad", {.like = input});
  WeightOperand norm = readsWeight("norm", {.like = input, .gradientFrom = outputGrad});
  BufferOperand inputGrad = writes("input_grad", {.like = input});

  Launcher prepare(cpu::Context &context, const Arguments &shapes) const;
  Launcher prepare(cuda::Context &context, const Arguments &shapes) const;
};
inline const SplitNormGrad splitNormGrad;

} // namespace tpo::kernels
