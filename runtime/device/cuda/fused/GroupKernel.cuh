// One persistent GEMM that waits for rows, or announces them, as it goes.
#pragma once

#include "device/cuda/fused/Tile.cuh"

namespace tpo::runtime::cuda::fused {

/// Deals tiles to the pairs in turn, segment after segment. `visit` gets this block's first row,
/// and the tile's column.
template <typename Enter, typename Visit>
__device__ void forEachTile(const Parameters &call, Enter enter, Visit visit) {
  const int pairs = gridDim.x / 2;
  int tile = blockIdx.x / 2;
  for (int index = 0; index < call.segmentCount; ++index) {
    const Segment &segment = call.segments[index];
    enter(index);
    const int tiles = segment.rowTiles * call.columnTiles;
    for (; tile < tiles; tile += pairs) {
      const TileIndex at = locateTile(tile, segment.rowTiles, call.columnTiles);
      visit((segment.firstRowTile + at.row) * tileRows + blockInPair() * blockRows, at.column);
    }
    tile -= tiles;
  }
}

template <int Width>
__device__ void loadGroup(const Parameters &call, Shared<Width> &shared) {
  Loader<Shared<Width>> loader{shared};
  forEachTile(
      call,
      [&](int index) {
        if (const Segment &segment = call.segments[index]; segment.waitCounter) {
          spinUntil({segment.waitCounter, segment.waitValue}, call.abortFlag);
          fenceAsyncProxy();
        }
      },
      [&](int row, int columnTile) {
        loader.loadTile(call.input, row, call.weight,
                        columnTile * Width + blockInPair() * (Width / 2), Width, Width / 2,
                        call.depthSteps);
      });
}

template <typename Element, int Width>
__device__ void multiplyGroup(const Parameters &call, MathWarp<Shared<Width>> warp) {
  int entered = 0;
  int announced = 0;
  // Counts this warp out of every segment before the one that it is in.
  const auto announce = [&] {
    if (announced == entered)
      return;
    if (lane() == 0 && call.segments[0].done) {
      publishStores();
      for (int segment = announced; segment < entered; ++segment)
        if (uint32_t *done = call.segments[segment].done)
          atomicAdd(done, 1);
    }
    announced = entered;
    __syncwarp();
  };

  Tile<Element, Width, Shared<Width>> tile(warp);
  forEachTile(
      call, [&](int segment) { entered = segment; },
      [&](int row, int columnTile) {
        tile.multiply(call.depthSteps, announce);
        if (call.bias)
          tile.addBias(call.bias, columnTile * Width, call.columns);
        tile.template store<Width>(call.output, row + warp.index * warpRows, columnTile * Width);
      });
  entered = call.segmentCount;
  announce();
}

template <typename Element, int Width>
__global__ void __cluster_dims__(2) __maxnreg__(128)
    gemmKernel(const __grid_constant__ Parameters call) {
  extern __shared__ __align__(1024) std::byte memory[];
  auto &shared = *reinterpret_cast<Shared<Width> *>(memory);
  if (threadIdx.x == 0) {
    cute::prefetch_tma_descriptor(&call.input);
    cute::prefetch_tma_descriptor(&call.weight);
    cute::prefetch_tma_descriptor(&call.output);
  }
  runPair(
      shared,
      [&] {
        if (cute::elect_one_sync())
          loadGroup(call, shared);
      },
      [&](int warp) { multiplyGroup<Element, Width>(call, {shared, warp}); });
}

template <typename Element, size_t... Index>
Kernel kernelAt(size_t widthIndex, std::index_sequence<Index...>) {
  const Kernel kernels[] = {{reinterpret_cast<const void *>(gemmKernel<Element, tileWidths[Index]>),
                             blockThreads, sizeof(Shared<tileWidths[Index]>)}...};
  return kernels[widthIndex];
}

} // namespace tpo::runtime::cuda::fused
