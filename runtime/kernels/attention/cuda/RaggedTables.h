#pragma once

#include "device/cuda/Sequences.h"
#include "kernels/attention/cuda/AttentionGraph.h"

namespace tpo::runtime::cuda {

/// Fills the tables of lengths and offsets from which cuDNN finds packed sequences. A staged one
/// has only a length.
class RaggedTables {
public:
  RaggedTables();

  /// Writes to those of `operands` the sequences of `range` that the last upload before it on the
  /// device had, then empty ones. Every layer asks for the same, so it does nothing if it has just
  /// done that for this very `shape`, whose tables never move.
  void fill(const Sequences &sequences, plan::Range range, const AttentionGraph::Shape &shape,
            const AttentionGraph::Operands &operands, cudaStream_t stream);

private:
  /// The upload, the first sequence, their count, and the shape.
  using Contents = std::tuple<int64_t, int64_t, int64_t, const AttentionGraph::Shape *>;

  Contents contents;
};

} // namespace tpo::runtime::cuda
