// Launchers of tpo's own kernels, for bf16 and f16. Each moves 16 bytes a thread where its operands
// are aligned for that, and one element where they are not.
#pragma once

#include "device/Kernels.h"

#include <array>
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

struct RotaryTables {
  /// For each token of the batch.
  const int32_t *positions = nullptr;
  /// For each section. Null for no rotation.
  std::array<const float *, plan::Heads::maxSections> frequencies{};
};

void launchWaitKernel(const InKernelWaits &waits, Queue queue);
void launchCombine(plan::DType dtype, const CombineCall &call, Queue queue);
void launchActivate(plan::DType dtype, const ActivateCall &call, Queue queue);
void launchHeads(plan::DType dtype, const HeadsCall &call, const RotaryTables &tables, Queue queue);
void launchCopy(const CopyCall &call, Queue queue);
/// Of f32. Each matrix has as many rows as the other has columns.
void launchTranspose(const Matrix &input, const Matrix &output, Queue queue);
void launchEmbed(plan::DType dtype, const EmbedCall &call, const int32_t *positions, Queue queue);
void launchLogitStats(plan::DType dtype, const LogitStatsCall &call, Queue queue);
void launchLoss(const LossCall &call, Queue queue);
void launchLossSum(const LossSumCall &call, Queue queue);

// `partials` has `plan::partialFloats`, and serves one stream. ColumnSums.h says what it is for.

void launchLossGrad(plan::DType dtype, const LossGradCall &call, Queue queue);
void launchBiasGrad(plan::DType dtype, const BiasGradCall &call, float *partials, Queue queue);
void launchNormGrad(plan::DType dtype, const NormGradCall &call, float *partials, Queue queue);
void launchActivateGrad(plan::DType dtype, const ActivateGradCall &call, Queue queue);
/// The gradient of heads that have no norm.
void launchReverseRotation(plan::DType dtype, const HeadsGradCall &call, const RotaryTables &tables,
                           Queue queue);
void launchHeadsGrad(plan::DType dtype, const HeadsGradCall &call, const RotaryTables &tables,
                     float *partials, Queue queue);
void launchEmbedGrad(plan::DType dtype, const EmbedGradCall &call, const int32_t *positions,
                     Queue queue);
void launchSumFloats(std::span<const float *const> addends, float *output, int64_t count,
                     Queue queue);

// CUDA loads a kernel on first use, and may block to do so. These do it beforehand. Those that are
// told a width refuse one that is too large for the kernel.

void loadWaitKernel();
void loadCombineKernels(plan::DType dtype);
void loadActivateKernels(plan::DType dtype);
void loadHeadsKernels(plan::DType dtype);
void loadCopyKernels();
void loadEmbedKernels(plan::DType dtype);
/// With the gradient's.
void loadLossKernels(plan::DType dtype);
void loadBiasGradKernels(plan::DType dtype, int64_t columns);
/// `launchNormGrad` cannot run wide rows without this.
void loadNormGradKernels(plan::DType dtype, int64_t columns, bool hasBias);
void loadActivateGradKernels(plan::DType dtype);
void loadHeadsGradKernels(plan::DType dtype, int64_t headDim, int64_t columns);
void loadEmbedGradKernels(plan::DType dtype);
void loadSumFloatsKernel();

} // namespace tpo::runtime::cuda
