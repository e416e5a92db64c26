#pragma once

#include "device/cuda/Workspace.h"
#include "device/cuda/exchange/Parameters.h"
#include "device/cuda/fused/MultiGemm.h"

namespace tpo::runtime::cuda {

/// Launches the kernels that move rows over peer memory.
class Exchanger {
public:
  /// What one launch may use.
  struct Room {
    int sms = 0;
    /// Other ranks' kernels must find SMs while it waits for them.
    bool isShared = false;
    cudaStream_t stream = nullptr;
  };

  /// Loads their code. `hasStages` needs a Hopper GPU.
  Exchanger(plan::DType dtype, bool hasStages, bool hasGradients);

  void launch(const DirectCall &call, const Room &room) const;
  [[nodiscard]] int64_t allocatedBytes() const { return partials.bytes(); }

private:
  plan::DType dtype;
  std::optional<DirectGemm> persistent;
  Workspace partials;
};

} // namespace tpo::runtime::cuda
