#pragma once

#include "device/cuda/AttentionGraph.h"

#include <optional>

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
  /// Fills the lengths and offsets of `operands` with those sequences of `range` that the last
  /// upload before it on the device had, then with empty ones. Every layer asks for the same,
  /// so it does nothing if it has just done that for this very `shape`, whose tables never move.
  void describe(plan::Range range, const AttentionGraph::Shape &shape,
                const AttentionGraph::Operands &operands, cudaStream_t stream) const;

  /// On the device, for each token.
  [[nodiscard]] const int32_t *positions() const { return devicePositions; }
  [[nodiscard]] int64_t allocatedBytes() const { return bytes; }

  /// Of the last upload.
  std::span<const int32_t> starts;
  /// If set, launches may rely on it and not on `starts`. An upload clears it.
  std::optional<Bounds> bounds;

private:
  /// The first sequence, their count, and the shape.
  using Description = std::tuple<int64_t, int64_t, const AttentionGraph::Shape *>;

  /// The latest since the last upload.
  mutable Description described;
  int64_t bytes;
  Memory memory;
  int32_t *deviceCount;
  int32_t *deviceStarts;
  int32_t *devicePositions;
};

} // namespace tpo::runtime::cuda
