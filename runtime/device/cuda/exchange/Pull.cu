// Exchanges with no GEMM beside them.
#include "device/cuda/exchange/Pull.cuh"

namespace tpo::runtime::cuda::exchange {
namespace {

template <typename P>
__global__ void __launch_bounds__(plan::exchangeThreads, 4)
    pullKernel(const __grid_constant__ Pulls call) {
  __shared__ PullShared memory;
#if __CUDA_ARCH__ >= 900
  cudaGridDependencySynchronize();
  if (call.startsNext)
    cudaTriggerProgrammaticLaunchCompletion();
#endif
  pullItems<P>(call, memory);
  if (Warpgroup::isFirstWarp())
    Flags(call).leave();
}

using HalfPacket = Packet<__half, wideLanes>;
using Bf16Packet = Packet<__nv_bfloat16, wideLanes>;

} // namespace

void loadPullKernel(plan::DType dtype) {
  loadKernel(dtype == plan::DType::F16 ? pullKernel<HalfPacket> : pullKernel<Bf16Packet>);
}

void launchPulls(plan::DType dtype, const Pulls &pulls, int blocks, cudaStream_t stream) {
  if (dtype == plan::DType::F16)
    launchKernel<pullKernel<HalfPacket>>(blocks, plan::exchangeThreads, 0, stream, pulls);
  else
    launchKernel<pullKernel<Bf16Packet>>(blocks, plan::exchangeThreads, 0, stream, pulls);
}

} // namespace tpo::runtime::cuda::exchange
