#pragma once

#include "plan/memory/CudaMemory.h"

namespace tpo::plan {

/// The memory that a plan takes on rank 0, the widest, with one full batch in flight.
struct Footprint {
  int64_t weightBytes = 0;
  int64_t gradientBytes = 0;
  /// With the batch split evenly.
  int64_t savedBytes = 0;
  int64_t scratchBytes = 0;
  int64_t sharedBytes = 0;
  /// What the CUDA kernels allocate for themselves. The CPU's need none of it.
  int64_t kernelBytes = 0;
  /// The caller's inputs and outputs, and their gradients.
  int64_t tensorBytes = 0;

  [[nodiscard]] int64_t totalBytes() const {
    return weightBytes + gradientBytes + savedBytes + scratchBytes + sharedBytes + kernelBytes +
           tensorBytes;
  }
};

inline Footprint footprintOf(const Plan &plan) {
  Footprint footprint{plan.weightBytesOn(0),
                      plan.gradientBytesOn(0),
                      savedBytes(plan, plan.maxTokens, evenShare(plan.maxTokens, plan.tp, 0).count),
                      plan.scratchBytes,
                      plan.sharedBytes,
                      cudaExecutorBytes(plan, 0)};
  for (const Tensor &tensor : plan.tensors)
    if (tensor.role != Tensor::Role::Temporary && tensor.role != Tensor::Role::Saved)
      footprint.tensorBytes += plan.bytesOf(tensor);
  return footprint;
}

} // namespace tpo::plan
