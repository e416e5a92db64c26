#pragma once

#include "device/cuda/CudaSupport.h"

#include <cudaTypedefs.h>

namespace tpo::runtime::cuda {

/// Makes a GPU current, and gives the thread its context back afterwards. Going back by ordinal
/// would open a context on GPU 0, of half a gigabyte, for every thread that had none.
class DeviceScope {
public:
  explicit DeviceScope(int ordinal) : previous(currentContext()) {
    check(cudaSetDevice(ordinal), "select the device");
  }
  DeviceScope(const DeviceScope &) = delete;
  DeviceScope &operator=(const DeviceScope &) = delete;
  ~DeviceScope() { (void)setContext(previous); }

private:
  static CUcontext currentContext() {
    static const auto get = findDriverFunction<PFN_cuCtxGetCurrent_v4000>("cuCtxGetCurrent");
    CUcontext context = nullptr;
    (void)get(&context);
    return context;
  }

  static PFN_cuCtxSetCurrent_v4000 findSetContext() {
    static const auto set = findDriverFunction<PFN_cuCtxSetCurrent_v4000>("cuCtxSetCurrent");
    return set;
  }

  PFN_cuCtxSetCurrent_v4000 setContext = findSetContext();
  CUcontext previous;
};

} // namespace tpo::runtime::cuda
