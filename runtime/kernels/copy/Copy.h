#pragma once

#include "kernels/Descriptor.h"

namespace tpo::kernels {

/// Moves rows of any element type between buffers of any two row spaces.
struct Copy : Kernel {
  static constexpr plan::OperandRule anyBuffer(BufferOperand like) {
    return {.like = like, .element = DType::I32, .takesAnyFloat = true, .takesInterleaved = true};
  }

  Copy() : Kernel("copy", {.rowMode = RowMode::Runs, .suitsSideLane = true}) {}

  BufferOperand input = reads("input", anyBuffer({}));
  BufferOperand output = writes("output", anyBuffer(input));

  void verify(const LaunchScope &scope) const override;
  Launcher prepare(cpu::Context &context, const Arguments &shapes) const;
  Launcher prepare(cuda::Context &context, const Arguments &shapes) const;
};
inline const Copy copy;

} // namespace tpo::kernels
