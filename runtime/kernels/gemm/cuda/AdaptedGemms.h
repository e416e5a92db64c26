#pragma once

#include "device/cuda/fused/MultiGemm.h"

namespace tpo::runtime::cuda {

/// Runs one GEMM and its adapters as a direct schedule's kernel with no exchange. Needs a Hopper
/// GPU. Its launches share their counters, so they must run on one stream.
class AdaptedGemms {
public:
  explicit AdaptedGemms(plan::DType dtype);

  [[nodiscard]] static bool takes(const GemmCall &call, const AdapterCall &adapter);
  /// `sms` is how many it may use, or 0 for all.
  void launch(const GemmCall &call, const AdapterCall &adapter, int sms, cudaStream_t stream) const;

private:
  DirectGemm kernel;
  Memory board;
  int allSms = currentDeviceAttribute(cudaDevAttrMultiProcessorCount);
};

} // namespace tpo::runtime::cuda
