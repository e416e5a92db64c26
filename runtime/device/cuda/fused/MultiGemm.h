#pragma once

#include "device/cuda/exchange/Parameters.h"
#include "device/cuda/fused/Launcher.h"

namespace tpo::runtime::cuda {

/// Launches several GEMMs as one persistent kernel. Needs a Hopper GPU.
class MultiGemm {
public:
  explicit MultiGemm(plan::DType dtype);

  /// See `Kernels::multiGemm`. `sms` is even.
  void launch(const MultiGemmCall &call, int sms, cudaStream_t stream,
              const uint32_t *abortFlag = nullptr) const;

private:
  fused::Launcher launcher;
  fused::Kernel kernel;
};

/// The same with exchanges among its stages.
class DirectGemm {
public:
  explicit DirectGemm(plan::DType dtype);

  /// `sms` is even.
  void launch(const DirectCall &call, const TaskOrder &order, const exchange::Pulls &pulls, int sms,
              cudaStream_t stream) const;

private:
  fused::Launcher launcher;
  fused::Kernel kernel;
};

} // namespace tpo::runtime::cuda
