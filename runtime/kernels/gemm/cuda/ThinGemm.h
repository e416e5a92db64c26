#pragma once

#include "device/cuda/fused/Launcher.h"
#include "kernels/gemm/cuda/ThinParameters.h"

namespace tpo::runtime::cuda {

/// The GEMM of a decode step, on a Hopper GPU. A row's result does not depend on the other rows, or
/// on how many there are.
class ThinGemm {
public:
  explicit ThinGemm(plan::DType dtype);

  /// Few rows, all aligned to 16 bytes, and a weight whose tiles the GPU holds at once.
  [[nodiscard]] bool takes(const GemmCall &call) const;

  /// With `isWeightSettled`, it reads the weight before earlier kernels have ended.
  void launch(const GemmCall &call, bool isWeightSettled, cudaStream_t stream) const;

private:
  fused::Launcher launcher;
  int sms = currentDeviceAttribute(cudaDevAttrMultiProcessorCount);
  std::array<const void *, thin::rowCapacities.size()> kernels{};
};

} // namespace tpo::runtime::cuda
