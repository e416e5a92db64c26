#pragma once

#include "device/cuda/CudaSupport.h"

#include <optional>
#include <span>

namespace tpo::runtime::cuda {

/// A batch's sequences, as the host and the device know them.
class Sequences {
public:
  struct Bounds {
    int64_t sequences = 0;
    int64_t length = 0;
  };

  explicit Sequences(int64_t maxTokens);

  /// Takes what `Kernels::setSequences` does. The numbers travel as kernel parameters, so no
  /// staging buffer has to outlive the call.
  void upload(std::span<const int32_t> sequenceStarts, std::span<const int32_t> firstPositions,
              cudaStream_t stream);

  /// On the device, for each token.
  [[nodiscard]] const int32_t *positions() const { return devicePositions; }
  /// On the device: how many sequences there are, and their first tokens and then the token count.
  [[nodiscard]] const int32_t *countOnDevice() const { return deviceCount; }
  [[nodiscard]] const int32_t *startsOnDevice() const { return deviceStarts; }
  [[nodiscard]] int64_t allocatedBytes() const { return bytes; }

  int64_t uploads = 0;
  /// Of the last upload.
  std::span<const int32_t> starts;
  /// If set, launches may rely on it and not on `starts`. An upload clears it.
  std::optional<Bounds> bounds;

private:
  int64_t bytes;
  Memory memory;
  int32_t *deviceCount;
  int32_t *deviceStarts;
  int32_t *devicePositions;
};

} // namespace tpo::runtime::cuda
