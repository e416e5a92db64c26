// What the launchers of tpo's own kernels share. Each kernel moves 16 bytes a thread where its
// operands are aligned for that, and one element where they are not.
#pragma once

#include "device/Matrix.h"

#include <cuda_runtime_api.h>

namespace tpo::runtime::cuda {

constexpr int wideLanes = 8;

inline bool isWide(const void *data) { return reinterpret_cast<uintptr_t>(data) % 16 == 0; }

inline bool isWide(const Matrix &matrix) {
  return isWide(matrix.data) && matrix.columns % wideLanes == 0 && matrix.pitch % wideLanes == 0;
}

/// Where a kernel goes.
struct Queue {
  Queue(cudaStream_t stream = nullptr, bool isBesideGemm = false,
        const uint32_t *abortFlag = nullptr)
      : stream(stream), isBesideGemm(isBesideGemm), abortFlag(abortFlag) {}

  cudaStream_t stream;
  /// The kernel may have to run in the room that a fused GEMM leaves on each SM: 256 threads of 64
  /// registers.
  bool isBesideGemm;
  /// See `Kernels::setAbortFlag`.
  const uint32_t *abortFlag;
};

} // namespace tpo::runtime::cuda
