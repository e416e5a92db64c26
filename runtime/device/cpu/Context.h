#pragma once

#include "device/SharedResources.h"
#include "device/cpu/Row.h"
#include "device/cpu/Sequences.h"

namespace tpo::runtime::cpu {

/// What the CPU gives to a kernel. Kernels compute in f32. One that goes row by row reads a row
/// before it writes it, so an output may be one of its inputs.
struct Context {
  Context(plan::DType dtype, int64_t maxTokens) : dtype(dtype), maxTokens(maxTokens) {}

  /// The sum of the ranks' partial results, in `result`.
  std::span<float> sumOf(std::span<const Matrix> partials, int64_t row) {
    const std::span<float> sum = result.load(partials.front(), row);
    for (const Matrix &partial : partials.subspan(1))
      add(operand.load(partial, row), sum.data());
    return sum;
  }

  plan::DType dtype;
  int64_t maxTokens;
  Elements elements{dtype};
  /// Each has room for a row of any buffer of a prepared launch.
  Row result{elements, 0};
  Row operand{elements, 0};
  Row factors{elements, 0};
  Sequences sequences;
  SharedResources shared;
};

/// Finds the kernel's CPU code by its name. kernels/ defines it.
Launcher prepareKernel(Context &context, const Arguments &shapes);

} // namespace tpo::runtime::cpu
