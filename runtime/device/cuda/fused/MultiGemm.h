#pragma once

#include "device/MultiGemmCall.h"
#include "device/cuda/fused/Launcher.h"

namespace tpo::runtime::cuda {

/// Launches a chain of GEMMs as one persistent kernel. Needs a Hopper GPU.
class ChainGemm {
public:
  explicit ChainGemm(plan::DType dtype);

  /// See `Kernels::gemmChain`. `sms` is even.
  void launch(const ChainCall &call, int sms, cudaStream_t stream,
              const uint32_t *abortFlag = nullptr) const;

private:
  fused::Launcher launcher;
  fused::Kernel kernel;
};

} // namespace tpo::runtime::cuda
