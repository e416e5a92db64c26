// The small kernels around a call. `Device` says what each does.
#pragma once

#include "device/Device.h"

#include <cuda_runtime_api.h>

namespace tpo::runtime::cuda {

void launchCounterReset(std::span<uint32_t> counters, uint32_t value, cudaStream_t stream);
void launchWordCopy(uint32_t *destination, const uint32_t *source, size_t count,
                    cudaStream_t stream);
void launchPaddingClear(std::span<std::byte> data, plan::Range rows, const uint32_t *tokens,
                        cudaStream_t stream);
void launchSeal(std::span<const std::span<std::byte>> results, const Seal &seal,
                cudaStream_t stream);

/// CUDA loads a kernel on first use, and may block to do so. This does it beforehand.
void loadGuardKernels();

} // namespace tpo::runtime::cuda
