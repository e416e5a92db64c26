#pragma once

#include "device/cuda/CudaSupport.h"

#include <future>

namespace tpo::runtime::cuda {

/// Reaches device memory while every lane is blocked; see `Device::copyPastLanes`.
///
/// A stream of its own does that, unless it shares a hardware queue with a blocked one, as it must
/// with CUDA_DEVICE_MAX_CONNECTIONS=1. Then it takes a second context, which has queues of its own.
/// A process has one such context for each GPU, and keeps it.
class Bypass {
public:
  /// `ordinal` must be current.
  explicit Bypass(int ordinal) : ordinal(ordinal) {}

  /// Makes the second context now, since after a failure the GPU may have no memory left for it.
  void prepare() const;
  void copy(uint32_t *destination, const uint32_t *source, size_t count);

private:
  [[nodiscard]] bool copyOnStream(uint32_t *destination, const uint32_t *source, size_t count);
  void copyInOtherContext(uint32_t *destination, const uint32_t *source, size_t count) const;

  int ordinal;
  Stream stream = createStream();
  /// The copy on `stream` that did not end in time.
  std::future<void> heldUp;
};

} // namespace tpo::runtime::cuda
