// The CUDA source of one map.
#pragma once

#include "kernels/map/Map.h"

namespace tpo::kernels {

/// The one parameter of a generated kernel, which declares the same layout.
struct MapCall {
  struct Operand {
    void *data;
    /// 0 for a vector.
    int64_t pitch;
  };

  const int32_t *rowCount;
  int rows;
  int packetsPerRow;
  int rowsPerBlock;
  /// Those that are present, in order. The kernel's parameter ends with the last of them.
  std::array<Operand, scalar::maxActivations + scalar::maxVectors + scalar::maxResults> operands;
};

/// It defines the kernels `tpo_map_scalar` and `tpo_map_wide`, which take 1 and `wideLanes`
/// elements a thread at a time, for blocks of `threads`. No text of the plan reaches it, only
/// numbers.
std::string generateMapSource(const Arguments &shapes, int threads);

} // namespace tpo::kernels
