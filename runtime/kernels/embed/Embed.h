#pragma once

#include "kernels/Descriptor.h"

namespace tpo::kernels {

/// Looks up a row of `table`, a weight of one part, for each token.
///
/// With `ids`, the table's rows may be split by vocabulary. Ids that other ranks hold then give
/// zeros, so the output is a partial sum. An id outside the vocabulary gives NaN. Without `ids`,
/// the table is whole on every rank, and the token's position picks the row.
struct Embed : Kernel {
  Embed() : Kernel("embed", {.rowMode = RowMode::Runs}) {}

  BufferOperand ids = reads("ids", optional(idsRule));
  WeightOperand table = readsWeight("table");
  BufferOperand output = writes("output");

  void verify(const LaunchScope &scope) const override;
  plan::Work workOf(const plan::Binding &binding, const plan::Launch &launch) const override;
  Launcher prepare(cpu::Context &context, const Arguments &shapes) const;
  Launcher prepare(cuda::Context &context, const Arguments &shapes) const;
};
inline const Embed embed;

/// Adds each row to the gradient of the table's row that `Embed` took, if this rank holds it.
struct EmbedGrad : Kernel {
  EmbedGrad() : Kernel("embed_grad", {.rowMode = RowMode::Runs}) {}

  BufferOperand ids = reads("ids", optional(idsRule));
  BufferOperand outputGrad = reads("output_grad");
  WeightOperand table = addsToGradient("table", {.gradientFrom = outputGrad});
  /// The id that adds nothing.
  Attribute<int64_t> padding = takes<int64_t>("padding", -1);

  void verify(const LaunchScope &scope) const override;
  plan::Work workOf(const plan::Binding &binding, const plan::Launch &launch) const override;
  Launcher prepare(cpu::Context &context, const Arguments &shapes) const;
  Launcher prepare(cuda::Context &context, const Arguments &shapes) const;
};
inline const EmbedGrad embedGrad;

} // namespace tpo::kernels
