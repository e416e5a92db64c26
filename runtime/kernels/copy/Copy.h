#pragma once

#include "kernels/Descriptor.h"

namespace tpo::kernels {

/// Moves rows between buffers of any two row spaces.
struct Copy : Kernel {
  Copy() : Kernel("copy", {.rowing = Rowing::Runs, .suitsSideLane = true}) {}

  BufferOperand input = reads("input", {.takesInterleaved = true});
  BufferOperand output = writes("output", {.like = input, .takesInterleaved = true});

  void verify(const LaunchScope &scope) const override;
  Launcher prepare(cpu::Context &context, const Arguments &shapes) const;
  Launcher prepare(cuda::Context &context, const Arguments &shapes) const;
};
inline const Copy copy;

} // namespace tpo::kernels
