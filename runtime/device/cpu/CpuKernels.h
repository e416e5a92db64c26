#pragma once

#include "device/Kernels.h"

#include <memory>

namespace tpo::runtime {

/// Kernels that run on the calling thread, compute in f32, and store the plan's type.
/// `maxTokens` bounds the batches of kernels that carry sums from block to block.
std::unique_ptr<Kernels> createCpuKernels(plan::DType dtype, int64_t maxTokens = 0);

} // namespace tpo::runtime
