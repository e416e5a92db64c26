// What the host and the thin GEMM's kernel agree on.
#pragma once

#include "device/cuda/fused/Parameters.h"

namespace tpo::runtime::cuda::thin {

/// There is a kernel for each. A call takes the first that holds its rows.
constexpr std::array<int, 5> rowCapacities = {8, 16, 32, 48, 64};
/// A warpgroup computes this many columns of the output.
constexpr int slabColumns = 64;
constexpr int mostSlabs = 2;
constexpr int mostSplits = 8;
constexpr int mostStages = 32;
/// Shared memory starts with the barriers. The stages that follow need this alignment.
constexpr int barrierBytes = 1024;
/// Sums wait in shared memory, in rows that are this many floats longer, to fall into other banks.
constexpr int sumPadding = 4;

/// A warpgroup for each slab, and a warp that loads.
constexpr int threadsFor(int slabs) { return (slabs * fused::warpgroupThreads) + warpLanes; }

/// A stage holds the weights, and then the input.
constexpr int stageBytesFor(int width, int rows) { return (width + rows) * fused::rowBytes; }

struct Parameters {
  CUtensorMap input;
  CUtensorMap weight;
  const void *bias = nullptr;
  void *output = nullptr;
  int64_t outputPitch = 0;
  int rows = 0;
  int columns = 0;
  int depthSteps = 0;
  int slabs = 0;
  /// A cluster of this many blocks shares a tile's depth.
  int splits = 0;
  int stages = 0;
};

/// For an entry of `rowCapacities`. They run on sm_90 only.
const void *kernelFor(plan::DType dtype, size_t capacityIndex);

} // namespace tpo::runtime::cuda::thin
