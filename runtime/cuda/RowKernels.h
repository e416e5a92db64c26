// Launchers of tpo's own kernels, for bf16 and f16. Each moves 16 bytes a thread where its operands
// are aligned for that, and one element where they are not.
#pragma once

#include "core/Kernels.h"

#include <array>
#include <cuda_runtime_api.h>

namespace tpo::runtime::cuda {

/// A row waits in 48 KB of shared memory while its norm is found.
constexpr int64_t maxNormColumns = 24000;

/// Where a kernel goes.
struct Queue {
  Queue(cudaStream_t stream = nullptr, bool isBesideGemm = false)
      : stream(stream), isBesideGemm(isBesideGemm) {}

  cudaStream_t stream;
  /// The kernel may have to run in the room that a fused GEMM leaves on each SM: 256 threads of 64
  /// registers.
  bool isBesideGemm;
};

void launchCombine(plan::DType dtype, const CombineCall &call, Queue queue);
void launchActivate(plan::DType dtype, const ActivateCall &call, Queue queue);
void launchCopy(const CopyCall &call, Queue queue);

struct RotaryTables {
  /// For each token of the batch.
  const int32_t *positions = nullptr;
  /// For each section. Null for no rotation.
  std::array<const float *, plan::Heads::maxSections> frequencies{};
};

void launchHeads(plan::DType dtype, const HeadsCall &call, const RotaryTables &tables, Queue queue);

/// Copies `starts` to the device and derives each token's position. The numbers travel as kernel
/// parameters, so no staging buffer has to outlive the call.
void launchSequenceUpload(std::span<const int32_t> starts, int32_t *deviceStarts,
                          int32_t *positions, Queue queue);

/// What cuDNN needs to know of packed sequences, for Q, K, V and the output.
struct RaggedTables {
  int32_t *lengths = nullptr;
  std::array<int64_t *, 4> offsets{};
  std::array<int64_t, 4> pitches{};
};

/// Describes `count` sequences, then empty ones up to `capacity`.
void launchRaggedTables(const int32_t *starts, int64_t count, int64_t capacity,
                        const RaggedTables &tables, Queue queue);

// CUDA loads a kernel on first use, and may block to do so. These do it beforehand.
void loadCombineKernels(plan::DType dtype);
void loadActivateKernels(plan::DType dtype);
void loadHeadsKernels(plan::DType dtype);
void loadCopyKernels();
void loadSequenceKernels();

inline void loadRowKernels(plan::DType dtype) {
  loadCombineKernels(dtype);
  loadActivateKernels(dtype);
  loadHeadsKernels(dtype);
  loadCopyKernels();
  loadSequenceKernels();
}

} // namespace tpo::runtime::cuda
