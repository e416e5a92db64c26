// What the fused kernels share: a pair of blocks on two SMs, each with one thread that loads into a
// ring of stages and two warpgroups that multiply. Built on CUTLASS's TMA and barrier primitives.
//
// A block takes three quarters of an SM's registers and leaves 18 KB of its shared memory, so that
// the reduce that it feeds, or waits for, can run on the same SMs, or in a fourth warpgroup.
#pragma once

#include "device/cuda/InKernelWait.cuh"
#include "device/cuda/fused/Parameters.h"

#define CUTE_SM90_EXTENDED_MMA_SHAPES_ENABLED
#include <cute/tensor.hpp> // First: the other CuTe headers rely on it.

#include <cute/arch/cluster_sm90.hpp>
#include <cute/arch/copy_sm90_desc.hpp>
#include <cute/arch/copy_sm90_tma.hpp>
#include <cutlass/arch/barrier.h>
#include <cutlass/arch/reg_reconfig.h>

namespace tpo::runtime::cuda::fused {

constexpr int blockThreads = 3 * warpgroupThreads;
constexpr int sharedBudgetBytes = 208 << 10;
constexpr int chunkBytes = warpRows * chunkColumns * 2;
/// Tiles go down a band of this many rows of tiles before moving right, so that those in flight
/// share their operands in L2.
constexpr int bandRowTiles = 8;

template <int Width>
struct Shared {
  static constexpr int width = Width;
  static constexpr int stageBytes = (blockRows + Width) * rowBytes;
  static constexpr int slotBytes = mathWarps * chunkBytes;
  static constexpr int chunks = Width / chunkColumns;
  /// Enough stages to cover the loads' latency. Then slots, until a whole tile fits and the stores
  /// run under the next tile's arithmetic. Then stages again.
  static constexpr int slots = std::min(chunks, (sharedBudgetBytes - 4 * stageBytes) / slotBytes);
  static constexpr int stages = (sharedBudgetBytes - slots * slotBytes) / stageBytes;

  struct Stage {
    std::byte input[blockRows * rowBytes];
    std::byte weight[Width * rowBytes];
  };

  Stage stage[stages];
  std::byte staging[mathWarps][slots][chunkBytes];
  cutlass::arch::ClusterTransactionBarrier filled[stages];
  cutlass::arch::ClusterBarrier emptied[stages];
};

/// A position in the ring of stages.
template <int Stages>
struct Cursor {
  __device__ void advance() {
    if (++index == Stages) {
      index = 0;
      phase ^= 1U;
    }
  }

  int index = 0;
  uint32_t phase = 0;
};

struct TileIndex {
  int row;
  int column;
};

/// Where tile number `tile` lies among `rowTiles` x `columnTiles`.
__device__ inline TileIndex locateTile(int tile, int rowTiles, int columnTiles) {
  const int bandTiles = bandRowTiles * columnTiles;
  const int bandStart = tile / bandTiles * bandRowTiles;
  const int height = min(bandRowTiles, rowTiles - bandStart);
  return {bandStart + tile % bandTiles % height, tile % bandTiles / height};
}

__device__ inline int blockInPair() { return blockIdx.x % 2; }
__device__ inline int lane() { return threadIdx.x % 32; }

/// TMA goes through the async proxy, which an acquire or a release does not order.
__device__ inline void fenceAsyncProxy() { asm volatile("fence.proxy.async.global;" ::: "memory"); }

/// Returns once this thread's TMA stores are visible to the whole GPU.
__device__ inline void publishStores() {
  // Not tma_store_wait, which only waits until shared memory has been read.
  asm volatile("cp.async.bulk.wait_group 0;" ::: "memory");
  fenceAsyncProxy();
  __threadfence();
}

/// The loading thread's side of the ring.
template <typename Ring>
struct Loader {
  /// Loads this block's rows from `inputRow` on, and for both blocks, its half of a tile's weights
  /// from `weightRow` on. `weight` has boxes of `boxRows` rows, and meets the input's columns from
  /// `firstDepth` on.
  __device__ void loadTile(const CUtensorMap &input, int inputRow, const CUtensorMap &weight,
                           int weightRow, int width, int boxRows, int depthSteps,
                           bool isTransposed = false, int firstDepth = 0) {
    constexpr auto hint = static_cast<uint64_t>(cute::TMA::CacheHintSm90::EVICT_NORMAL);
    constexpr uint16_t bothBlocks = 0b11;
    // A tile of one box is the first block's to load.
    const int share = width > boxRows || blockInPair() == 0 ? width / 2 : 0;
    for (int step = 0; step < depthSteps; ++step, cursor.advance()) {
      auto &stage = shared.stage[cursor.index];
      auto *filled = reinterpret_cast<uint64_t *>(&shared.filled[cursor.index]);
      shared.emptied[cursor.index].wait(cursor.phase ^ 1U);
      shared.filled[cursor.index].arrive_and_expect_tx((blockRows + width) * rowBytes);
      cute::SM90_TMA_LOAD_2D::copy(&input, filled, hint, stage.input, firstDepth + step * stepDepth,
                                   inputRow);
      for (int row = 0; row < share; row += boxRows)
        cute::SM90_TMA_LOAD_MULTICAST_2D::copy(&weight, filled, bothBlocks, hint,
                                               stage.weight +
                                                   (blockInPair() * (width / 2) + row) * rowBytes,
                                               isTransposed ? weightRow + row : step * stepDepth,
                                               isTransposed ? step * stepDepth : weightRow + row);
    }
  }

  Ring &shared;
  Cursor<Ring::stages> cursor;
};

/// Starts the pair, then runs `load()` on one warp and `multiply(warp)` on each math warp. Thread
/// 0 has initialised any barriers other than the ring's. A block may have a fourth warpgroup, which
/// keeps its registers and runs `assist()`. With `startsNext`, the next kernel may start early.
/// Inside a call that is not inlined, ptxas waits for each MMA before it issues the next.
template <typename Ring, typename Load, typename Multiply, typename Assist = std::nullptr_t>
__device__ __forceinline__ void runPair(Ring &shared, Load load, Multiply multiply,
                                        Assist assist = nullptr, bool startsNext = true) {
  constexpr bool hasAssistants = !std::is_null_pointer_v<Assist>;
  // The shuffle tells the compiler that a warp's threads agree.
  const int warp = __shfl_sync(~0U, static_cast<int>(threadIdx.x / 32), 0);
  if (threadIdx.x == 0) {
    for (int stage = 0; stage < Ring::stages; ++stage) {
      shared.filled[stage].init(1);
      shared.emptied[stage].init(2 * mathWarps);
    }
    cutlass::arch::fence_barrier_init();
  }
  __syncwarp();
  cute::cluster_sync();
  cudaGridDependencySynchronize();

  if (hasAssistants && warp >= blockThreads / 32) {
    if constexpr (hasAssistants)
      assist();
  } else if (warp >= mathWarps) {
    cutlass::arch::warpgroup_reg_dealloc<32>();
    if (warp == mathWarps) {
      load();
      __syncwarp();
      // Any sooner, and the next kernel could crowd out a kernel that this one waits for.
      if (startsNext)
        cudaTriggerProgrammaticLaunchCompletion();
    }
  } else {
    cutlass::arch::warpgroup_reg_alloc<176>();
    multiply(warp);
    // The last stores still read this block's shared memory.
    if (lane() == 0)
      cute::tma_store_wait<0>();
  }
  // The other block may still signal this one's barriers.
  __syncwarp();
  cute::cluster_sync();
}

} // namespace tpo::runtime::cuda::fused
