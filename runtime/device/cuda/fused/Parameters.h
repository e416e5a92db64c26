// What the host and the fused kernels agree on.
#pragma once

#include "device/GemmCalls.h"
#include "device/cuda/CudaSupport.h"
#include "plan/Limits.h"
#include "plan/fusion/FusedTiles.h"

#include <array>
#include <cuda.h>
#include <cuda_runtime_api.h>

namespace tpo::runtime::cuda::fused {

/// A pair of SMs computes a tile. Each takes half of its rows, and loads half of its weights.
constexpr int tileRows = plan::fusedTileRows;
constexpr int blockRows = tileRows / 2;
constexpr std::array<int, 7> tileWidths = {64, 96, 128, 160, 192, 224, 256};
/// One 128-byte swizzle atom of 16-bit elements.
constexpr int stepDepth = 64;
/// A math warp has announced its earlier tiles by the end of this step of a tile, or of its last.
constexpr int announcingStep = 3;
constexpr int rowBytes = stepDepth * 2;
constexpr int warpgroupThreads = 4 * warpLanes;
/// Each of a block's warps stores its own rows, in chunks of this many columns.
constexpr int warpRows = 16;
constexpr int chunkColumns = 32;
constexpr int mathWarps = blockRows / warpRows;

/// Consecutive rows of tiles.
struct Segment {
  int firstRowTile = 0;
  int rowTiles = 0;
  /// If not null: no tile of this segment or a later one is loaded before it reaches `waitValue`.
  uint32_t *waitCounter = nullptr;
  uint32_t waitValue = 0;
  /// If not null: each math warp adds one when its part of this segment, and of all earlier ones,
  /// is in global memory.
  uint32_t *done = nullptr;
};

struct Parameters {
  CUtensorMap input;
  CUtensorMap weight;
  CUtensorMap output;
  const void *bias = nullptr;
  int columns = 0;
  int columnTiles = 0;
  int depthSteps = 0;
  int segmentCount = 0;
  /// See `Kernels::setAbortFlag`.
  const uint32_t *abortFlag = nullptr;
  // NOLINTNEXTLINE(modernize-avoid-c-arrays): std::array's accessors are host functions.
  Segment segments[plan::limits::groupSize];
};

struct Kernel {
  const void *function = nullptr;
  int threads = 0;
  int sharedBytes = 0;
};

/// For an entry of `tileWidths`. They run on sm_90 only.
Kernel bf16Kernel(size_t widthIndex);
Kernel f16Kernel(size_t widthIndex);

} // namespace tpo::runtime::cuda::fused
