// The persistent multi-GEMM kernel, with a fourth warpgroup in each block that runs exchanges.
//
// It waits for no other kernel of its rank, so it is safe in a CUDA graph, whose branches may run
// one after another.
#pragma once

#include "device/cuda/exchange/Pull.cuh"
#include "device/cuda/fused/MultiGemmKernel.cuh"

namespace tpo::runtime::cuda::fused {

struct DirectShared {
  MultiGemmShared gemms;
  exchange::PullShared pulls;
};

template <typename Element, typename P>
__global__ void __cluster_dims__(2) __maxnreg__(128)
    directKernel(const __grid_constant__ DirectParameters call) {
  extern __shared__ __align__(1024) std::byte memory[];
  auto &shared = *reinterpret_cast<DirectShared *>(memory);
  shared.gemms.initialize();
  runPair(
      shared.gemms.ring,
      [&] {
        loadStages(call.gemms, shared.gemms, [&](const GemmStage &stage, int /*firstWait*/) {
          exchange::Flags(call.pulls).await(stage.after);
        });
      },
      // A call would have the compiler wait for every wgmma.
      [&](int warp) __attribute__((always_inline)) {
        MultiGemmWarp<Element, true>(call.gemms, shared.gemms, warp).run();
      },
      [&] { exchange::pullItems<P>(call.pulls, shared.pulls); }, call.pulls.startsNext);
  if (threadIdx.x / warpLanes == blockThreads / warpLanes)
    exchange::Flags(call.pulls).leave();
}

template <typename Element, typename Rounded>
Kernel describeDirectKernel() {
  return {reinterpret_cast<const void *>(directKernel<Element, Packet<Rounded, wideLanes>>),
          blockThreads + plan::exchangeThreads, sizeof(DirectShared)};
}

} // namespace tpo::runtime::cuda::fused
