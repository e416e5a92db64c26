#include "device/cuda/fused/GroupKernel.cuh"
#include "device/cuda/fused/MultiGemmKernel.cuh"

namespace tpo::runtime::cuda::fused {

Kernel bf16Kernel(size_t widthIndex) {
  return kernelAt<cutlass::bfloat16_t>(widthIndex, std::make_index_sequence<tileWidths.size()>());
}

Kernel bf16MultiGemmKernel() { return describeMultiGemmKernel<cutlass::bfloat16_t>(); }

} // namespace tpo::runtime::cuda::fused
