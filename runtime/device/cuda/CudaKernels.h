#pragma once

#include "device/Kernels.h"
#include "plan/fusion/DirectLimits.h"

#include <cuda_runtime_api.h>
#include <memory>

namespace tpo::runtime::cuda {

/// Kernels for the current device. They read `lanes` at each launch, so it must outlive them.
std::unique_ptr<Kernels> createKernels(const plan::Plan &plan, std::span<const cudaStream_t> lanes,
                                       int ranksOnDevice);

/// Of the current device.
plan::DirectSupport directSupport();

} // namespace tpo::runtime::cuda
