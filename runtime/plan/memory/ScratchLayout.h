#pragma once

#include "plan/flow/Flow.h"

namespace tpo::plan {

/// The scratch arena, packed for a batch that is smaller than the plan's capacity.
///
/// Buffers that the plan keeps apart stay apart, and those that start together still do. So it
/// is as safe as the plan's own layout if buffers that overlap take turns, as the compiler's do.
class ScratchLayout {
public:
  explicit ScratchLayout(const Plan &plan);

  /// Returns the arena's size, which depends on nothing but `tokens` and never falls as that rises.
  /// It allocates nothing.
  int64_t packFor(int64_t tokens);
  /// The place of the temporary or the buffer that the plan has at `offsetBytes`. A flow's
  /// stand-ins follow the last of them.
  [[nodiscard]] int64_t placeOf(int64_t offsetBytes) const { return places[indexOf(offsetBytes)]; }

private:
  struct Block {
    int64_t offsetBytes = 0;
    int64_t endBytes = 0;
    const Shape *shape = nullptr;
    /// Null for a temporary.
    const Variant *variant = nullptr;
    /// No batch with fewer tokens uses it.
    int64_t leastTokens = 0;
    /// Indices into `offsets`: its own, and the first that lies past its end.
    size_t first = 0;
    size_t next = 0;
  };

  [[nodiscard]] size_t indexOf(int64_t offsetBytes) const {
    return std::ranges::lower_bound(offsets, offsetBytes) - offsets.begin();
  }
  [[nodiscard]] int64_t bytesOf(const Block &block, int64_t tokens) const;

  const Plan &plan;
  int64_t leastBytes;
  std::vector<StandIn> standIns;
  /// By rising offset.
  std::vector<Block> blocks;
  /// The blocks' distinct offsets, rising. `places` has one for each, and then the arena's end.
  std::vector<int64_t> offsets;
  std::vector<int64_t> places;
  int64_t packedTokens = -1;
  int64_t packedBytes = 0;
};

} // namespace tpo::plan
