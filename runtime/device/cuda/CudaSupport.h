// Error checks and ownership for the CUDA runtime's objects.
#pragma once

#include "device/Memory.h"
#include "plan/Enums.h"
#include "plan/Extent.h"
#include "support/Error.h"

#include <cuda_runtime_api.h>

namespace tpo::runtime::cuda {

constexpr int warpLanes = 32;

inline void check(cudaError_t status, const char *action) {
  if (status == cudaSuccess)
    return;
  // Otherwise the caller's next launch would report this error as its own.
  (void)cudaGetLastError();
  throw Error(status == cudaErrorMemoryAllocation ? ErrorKind::OutOfMemory : ErrorKind::Device,
              "CUDA could not ", action, ": ", cudaGetErrorString(status));
}

inline int currentDeviceAttribute(cudaDeviceAttr attribute) {
  int device = 0;
  int value = 0;
  check(cudaGetDevice(&device), "query the current device");
  check(cudaDeviceGetAttribute(&value, attribute, device), "query the GPU");
  return value;
}

inline bool isHopper() { return currentDeviceAttribute(cudaDevAttrComputeCapabilityMajor) == 9; }

/// Found at run time, so that the library loads where there is no driver.
template <typename Function>
Function findDriverFunction(const char *name) {
  void *function = nullptr;
  check(cudaGetDriverEntryPointByVersion(name, &function, 12000, cudaEnableDefault),
        "query the driver");
  if (!function)
    throw Error(ErrorKind::Unsupported, "the CUDA driver has no ", name);
  return reinterpret_cast<Function>(function);
}

/// Owns a library's opaque pointer.
template <typename Handle, auto Destroy>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>,
                              std::integral_constant<decltype(Destroy), Destroy>>;

using Stream = Owned<cudaStream_t, cudaStreamDestroy>;
using Event = Owned<cudaEvent_t, cudaEventDestroy>;

inline Stream createStream() {
  cudaStream_t stream = nullptr;
  check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "create a stream");
  return Stream(stream);
}

inline Event createEvent(unsigned flags = cudaEventDisableTiming) {
  cudaEvent_t event = nullptr;
  check(cudaEventCreateWithFlags(&event, flags), "create an event");
  return Event(event);
}

/// On the current device.
inline Memory allocate(int64_t bytes) {
  void *data = nullptr;
  check(cudaMalloc(&data, bytes), concat("allocate ", bytes, " bytes").c_str());
  return {static_cast<std::byte *>(data), cudaFree};
}

} // namespace tpo::runtime::cuda
