#pragma once

#include "device/InKernelWaits.h"
#include "device/cuda/Queue.h"

namespace tpo::runtime::cuda {

/// See `Kernels::waitInKernel`.
void launchWaitKernel(const InKernelWaits &waits, Queue queue);
void loadWaitKernel();

} // namespace tpo::runtime::cuda
