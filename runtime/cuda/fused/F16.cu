#include "cuda/fused/Kernel.cuh"

namespace tpo::runtime::cuda::fused {

Kernel f16Kernel(size_t widthIndex) {
  return kernelAt<cutlass::half_t>(widthIndex, std::make_index_sequence<tileWidths.size()>());
}

} // namespace tpo::runtime::cuda::fused
