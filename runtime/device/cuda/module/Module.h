// The shared library keeps all that needs CUDA's libraries in a module beside it, which it loads
// for the first CUDA group. So it loads where they are missing, and, even if it is loaded before
// PyTorch, uses the copies that PyTorch brings.
#pragma once

#include "device/Device.h"

namespace tpo::runtime {

/// What the module exports, as `tpoCudaModule`.
struct CudaModule {
  /// TPO_VERSION. Nothing else here is stable between releases.
  int32_t version = 0;
  std::shared_ptr<Device> (*createDevice)(int ordinal) = nullptr;
};

} // namespace tpo::runtime
