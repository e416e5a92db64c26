// Kernels that are compiled at run time, through NVRTC.
#pragma once

#include <cuda_runtime_api.h>
#include <string>

namespace tpo::runtime::cuda {

/// A cubin for `architecture`, as in 90, or PTX for it. It needs no GPU and no driver. Functions
/// with no execution space are device functions, and division and square root are within 2 ulp.
/// The result comes from the disk cache if it is there. Throws `Error` with NVRTC's log.
std::string compileJitSource(const std::string &source, int architecture, bool isPtx = false);

struct JitKernel {
  cudaKernel_t handle = nullptr;
  /// What `__CUDA_ARCH__ / 10` was.
  int architecture = 0;
};

/// Has an `extern "C"` kernel of `source` loaded on the current device, so that no launch loads
/// anything. Each source is compiled once in a process, and never unloaded: unloading a module can
/// deadlock with a kernel that spins on a flag.
JitKernel loadJitKernel(const std::string &source, const char *name);

} // namespace tpo::runtime::cuda
