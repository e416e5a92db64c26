#pragma once

#include "core/Kernels.h"
#include "cuda/Attention.h"

namespace tpo::runtime::cuda {

/// Kernels for the current device. They read `lanes` at each launch, so it must outlive them.
std::unique_ptr<Kernels> createKernels(const plan::Plan &plan, int rank,
                                       std::span<const cudaStream_t> lanes,
                                       AttentionLayout attentionLayout);

} // namespace tpo::runtime::cuda
