#pragma once

#include "device/Kernels.h"

#include <memory>

namespace tpo::runtime {

/// Kernels that run on the calling thread, compute in f32, and store the plan's type.
std::unique_ptr<Kernels> createCpuKernels(plan::DType dtype);

} // namespace tpo::runtime
