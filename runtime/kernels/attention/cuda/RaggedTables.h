#pragma once

#include "device/cuda/Sequences.h"
#include "device/cuda/Workspace.h"
#include "kernels/attention/cuda/AttentionGraph.h"

#include <vector>

namespace tpo::runtime::cuda {

/// The tables of lengths and offsets from which cuDNN finds packed sequences. A staged one has only
/// a length.
class RaggedTables {
public:
  RaggedTables();

  /// Makes room to keep the tables of this many launches.
  void reserve(int64_t launches);
  [[nodiscard]] int64_t bytes() const { return memory.bytes(); }

  /// Gives `operands` tables with the sequences of `range` that the last upload before it on the
  /// device had, then empty ones. With a `block`, sequences count from its first, and have only its
  /// queries and the keys that those see. Every layer asks for the same, so it launches nothing if
  /// it still has the tables for this very `shape`.
  void fill(const Sequences &sequences, plan::Range range, std::optional<plan::Range> block,
            const AttentionGraph::Shape &shape, AttentionGraph::Operands &operands,
            cudaStream_t stream);
  /// Gives `operands` tables of empty sequences.
  void clear(AttentionGraph::Operands &operands, cudaStream_t stream);

  /// Copies the statistics of the sequences in `operands` from or to their place there, where they
  /// lie head by head.
  static void moveStats(const Matrix &byToken, const AttentionGraph::Shape &shape,
                        const AttentionGraph::Operands &operands, bool isInward,
                        cudaStream_t stream);

private:
  struct Contents {
    int64_t upload = 0;
    plan::Range range;
    std::optional<plan::Range> block;
    const AttentionGraph::Shape *shape = nullptr;

    bool operator==(const Contents &) const = default;
  };

  void pointAt(size_t slot, AttentionGraph::Operands &operands) const;

  Workspace memory;
  std::vector<Contents> slots;
  size_t nextSlot = 0;
};

} // namespace tpo::runtime::cuda
