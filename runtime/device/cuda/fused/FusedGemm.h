#pragma once

#include "device/GemmCalls.h"
#include "device/cuda/fused/Launcher.h"

namespace tpo::runtime::cuda {

/// Launches the pieces of one GEMM as one persistent kernel.
class FusedGemm {
public:
  /// Null unless the current device is a Hopper GPU.
  static std::unique_ptr<FusedGemm> create(plan::DType dtype);

  explicit FusedGemm(plan::DType dtype);

  /// The entry of `fused::tileWidths` that should be fastest on `sms` SMs.
  static size_t chooseWidth(const GemmCall &call, std::span<const GemmPart> parts, int sms);

  /// See `Kernels::gemmGroup`. `sms` is even.
  uint32_t launch(const GemmCall &call, std::span<const GemmPart> parts, int sms, size_t widthIndex,
                  cudaStream_t stream, const uint32_t *abortFlag = nullptr) const;

private:
  fused::Launcher launcher;
  std::array<fused::Kernel, fused::tileWidths.size()> kernels;
};

} // namespace tpo::runtime::cuda
