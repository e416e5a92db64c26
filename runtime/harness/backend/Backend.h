// The little that the harness needs of a device. It shares nothing with the runtime's devices, so
// the harness stands where an engine would.
#pragma once

#include "device/cpu/Blas.h"
#include "harness/backend/Tasks.h"
#include "tpo/tpo.h"

#include <functional>
#include <memory>

namespace tpo::harness {

using runtime::cpu::Sgemm;

/// Device memory, 256-byte aligned. It must not outlive its backend.
using Buffer = std::unique_ptr<void, std::function<void(void *)>>;

/// One stream of one device. Work may still be running when a call returns, unless it says not.
class Backend {
public:
  virtual ~Backend() = default;

  [[nodiscard]] virtual int64_t freeBytes() const = 0;
  /// On a GPU, making or dropping a buffer can wait for all streams. Do neither while ranks launch.
  [[nodiscard]] virtual Buffer allocate(int64_t bytes) = 0;

  [[nodiscard]] virtual tpo_stream_t stream() const = 0;
  virtual void synchronize() = 0;

  /// Sets every bit, which is a NaN in all element types.
  void fillWithNaN(void *data, int64_t bytes) { fill(data, bytes, 0xFF); }
  virtual void fill(void *data, int64_t bytes, uint8_t value) = 0;
  /// Copies in either direction between host and device, and waits for the copy.
  virtual void copy(void *destination, const void *source, int64_t bytes) = 0;
  /// In true f32.
  virtual void sgemm(const Sgemm &call) = 0;
  /// Calls `task(index)` for every index below `count`, in parallel.
  virtual void forEach(int64_t count, const Task &task) = 0;
};

/// A CUDA backend is a new non-blocking stream on the current GPU. Throws if there is none.
std::unique_ptr<Backend> createBackend(tpo_device_t device);

std::unique_ptr<Backend> createCpuBackend();
#ifdef TPO_HAS_CUDA
std::unique_ptr<Backend> createCudaBackend();
#endif

/// Throws the C API's latest failure unless `status` is TPO_OK.
void require(tpo_status_t status);

} // namespace tpo::harness
