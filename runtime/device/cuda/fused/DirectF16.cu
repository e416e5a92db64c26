#include "device/cuda/fused/DirectKernel.cuh"

namespace tpo::runtime::cuda::fused {

Kernel f16DirectKernel() { return describeDirectKernel<cutlass::half_t, __half>(); }

} // namespace tpo::runtime::cuda::fused
