#include "device/cuda/fused/DirectKernel.cuh"

namespace tpo::runtime::cuda::fused {

Kernel bf16DirectKernel() { return describeDirectKernel<cutlass::bfloat16_t, __nv_bfloat16>(); }

} // namespace tpo::runtime::cuda::fused
