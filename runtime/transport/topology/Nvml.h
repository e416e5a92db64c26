#pragma once

namespace tpo::runtime {

/// The part of NVML's interface that is used. It comes with the driver, and is found at run time.
struct Nvml {
  using Result = int;
  using Gpu = void *;

  /// NVML_P2P_CAPS_INDEX_NVLINK, and NVML_P2P_STATUS_OK.
  static constexpr int nvLinkCapability = 2;
  static constexpr int isCapable = 0;
  // Of nvmlGpuTopologyLevel_t.
  static constexpr int oneSwitch = 10;
  static constexpr int severalSwitches = 20;
  static constexpr int oneNumaNode = 40;

  /// Null if the process cannot load or start it.
  static const Nvml *get();

  Result (*findGpu)(const char *uuid, Gpu *) = nullptr;
  Result (*getP2pStatus)(Gpu, Gpu, int capability, int *status) = nullptr;
  Result (*getCommonAncestor)(Gpu, Gpu, int *level) = nullptr;
};

} // namespace tpo::runtime
