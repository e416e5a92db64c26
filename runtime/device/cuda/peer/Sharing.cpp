#include "device/cuda/peer/Sharing.h"

#include "device/cuda/DeviceScope.h"

#include <bit>

namespace tpo::runtime::cuda {
namespace {

int currentOrdinal() {
  int ordinal = 0;
  check(cudaGetDevice(&ordinal), "query the current device");
  return ordinal;
}

/// Owns `data` until `release` takes it back, with the present device current again.
template <typename Release>
Memory ownOnThisDevice(void *data, Release release) {
  return {static_cast<std::byte *>(data),
          [release = std::move(release), ordinal = currentOrdinal()](std::byte *memory) {
            try {
              const DeviceScope scope(ordinal);
              (void)release(memory);
            } catch (const Error &) { // NOLINT(bugprone-empty-catch): it went with the device.
            }
          }};
}

} // namespace

DeviceId idOf(int ordinal) {
  cudaDeviceProp properties{};
  check(cudaGetDeviceProperties(&properties, ordinal), "query the GPU");
  return std::bit_cast<DeviceId>(properties.uuid);
}

void enablePeerAccess(const DeviceId &peer) {
  int count = 0;
  check(cudaGetDeviceCount(&count), "count the GPUs");
  int other = 0;
  while (other < count && idOf(other) != peer)
    ++other;
  const cudaError_t status = cudaDeviceEnablePeerAccess(other, 0);
  if (status == cudaErrorPeerAccessAlreadyEnabled)
    (void)cudaGetLastError();
  else
    check(status, concat("give GPU ", currentOrdinal(), " access to GPU ", other).c_str());
}

SharedMemory allocateShared(int64_t bytes) {
  // A handle opens the whole block that holds an allocation, so no other may lie in it.
  constexpr int64_t blockBytes = int64_t{2} << 20;
  const Memory memory = allocate((bytes + blockBytes - 1) / blockBytes * blockBytes);
  cudaIpcMemHandle_t handle{};
  check(cudaIpcGetMemHandle(&handle, memory.get()), "share memory with other processes");
  return {memory, std::bit_cast<MemoryHandle>(handle)};
}

Memory mapShared(const MemoryHandle &handle) {
  void *data = nullptr;
  check(cudaIpcOpenMemHandle(&data, std::bit_cast<cudaIpcMemHandle_t>(handle),
                             cudaIpcMemLazyEnablePeerAccess),
        "map another rank's memory");
  return ownOnThisDevice(data, cudaIpcCloseMemHandle);
}

Memory pin(Memory pages, int64_t bytes) {
  std::byte *data = pages.get();
  check(cudaHostRegister(data, bytes, cudaHostRegisterPortable | cudaHostRegisterMapped),
        "pin host memory");
  Memory pinned = ownOnThisDevice(
      data, [pages = std::move(pages)](void *memory) { return cudaHostUnregister(memory); });
  void *seen = nullptr;
  check(cudaHostGetDevicePointer(&seen, data, 0), "map host memory");
  if (seen != data)
    throw Error(ErrorKind::Unsupported, "this GPU sees pinned host memory at another address than "
                                        "the host does, as under WSL; use native Linux");
  return pinned;
}

} // namespace tpo::runtime::cuda
