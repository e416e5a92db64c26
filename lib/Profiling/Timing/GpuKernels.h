#pragma once

#include "device/KernelCall.h"
#include "device/cuda/CudaKernels.h"

namespace tpo::timing {

/// The runtime's kernels on one stream of the current GPU, for one sequence of `tokens`.
class GpuKernels {
public:
  GpuKernels(plan::DType dtype, int64_t tokens, cudaStream_t stream)
      : dtype(dtype), starts{0, static_cast<int32_t>(tokens)} {
    lanes.fill(stream);
    kernels = runtime::cuda::createKernels({.dtype = dtype, .maxTokens = tokens}, lanes, 1);
    kernels->useLane(plan::computeLane, false);
  }
  GpuKernels(const GpuKernels &) = delete;
  GpuKernels &operator=(const GpuKernels &) = delete;

  /// Does nothing if `call` is prepared already.
  runtime::KernelCall &prepare(runtime::KernelCall &call) {
    if (!call.isPrepared()) {
      call.prepare(*kernels, dtype);
      // It may be the first kernel to need positions.
      kernels->setSequences(starts, {});
    }
    return call;
  }

  void launch(runtime::KernelCall &call) { prepare(call)(); }

private:
  plan::DType dtype;
  std::array<int32_t, 2> starts;
  std::array<cudaStream_t, plan::maxLanes> lanes{};
  std::unique_ptr<runtime::Kernels> kernels;
};

} // namespace tpo::timing
