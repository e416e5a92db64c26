#include "device/cuda/fused/GroupKernel.cuh"
#include "device/cuda/fused/MultiGemmKernel.cuh"

namespace tpo::runtime::cuda::fused {

Kernel f16Kernel(size_t widthIndex) {
  return kernelAt<cutlass::half_t>(widthIndex, std::make_index_sequence<tileWidths.size()>());
}

Kernel f16MultiGemmKernel() { return describeMultiGemmKernel<cutlass::half_t>(); }

} // namespace tpo::runtime::cuda::fused
