// Several GEMMs, each cut by rows into stages, as one persistent kernel.
//
// Pairs of SMs draw tiles from one queue, stage after stage, so a stage that does not fill the GPU
// shares it with the next, and no wave is left part empty. A tile waits only for tiles drawn before
// it, so the kernel makes progress with any number of its blocks resident.
#pragma once

#include "device/cuda/fused/MultiGemmParameters.h"
#include "device/cuda/fused/Tile.cuh"

namespace tpo::runtime::cuda::fused {

using MultiGemmRing = Shared<plan::wideStageTile>;

struct MultiGemmShared {
  /// The loader is at most one turn of the shared-memory ring ahead of the math warps, and so at
  /// most `MultiGemmRing::stages` tiles. A slot has therefore been read before its turn comes
  /// again.
  static constexpr int ticketSlots = 2 * MultiGemmRing::stages;

  __device__ void initialize() {
    if (threadIdx.x == 0)
      for (auto &each : drawn)
        each.init(1);
  }

  MultiGemmRing ring;
  cutlass::arch::ClusterTransactionBarrier drawn[ticketSlots];
  uint32_t ticket[ticketSlots];
};

/// Follows the tiles that the pair draws.
class TileQueue {
public:
  __device__ TileQueue(const Stages &call, MultiGemmShared &shared) : call(call), shared(shared) {}

  /// One thread of the pair calls this before each `next`.
  __device__ void draw() const {
    const uint32_t ticket = atomicAdd(call.tickets, 1) - call.firstTicket;
    for (uint32_t block = 0; block < 2; ++block) {
      shared.drawn[cursor.index].arrive_and_expect_tx(sizeof(ticket), block);
      cute::store_shared_remote(ticket, cute::cast_smem_ptr_to_uint(&shared.ticket[cursor.index]),
                                cute::cast_smem_ptr_to_uint(&shared.drawn[cursor.index]), block);
    }
  }

  /// Returns false once no tile is left.
  __device__ bool next() {
    shared.drawn[cursor.index].wait(cursor.phase);
    tile = static_cast<int>(*static_cast<volatile uint32_t *>(&shared.ticket[cursor.index]));
    cursor.advance();
    while (stageIndex < call.stageCount && tile >= call.stages[stageIndex].endTile)
      ++stageIndex;
    return stageIndex < call.stageCount;
  }

  [[nodiscard]] __device__ const GemmStage &stage() const { return call.stages[stageIndex]; }
  [[nodiscard]] __device__ const Product &product() const { return call.products[stage().product]; }

  /// This block's first row, and the tile's first column of the output.
  [[nodiscard]] __device__ TileIndex corner() const {
    const int firstTile = stageIndex == 0 ? 0 : call.stages[stageIndex - 1].endTile;
    const TileIndex at = locateTile(tile - firstTile, stage().rowTiles,
                                    (stage().endTile - firstTile) / stage().rowTiles);
    return {stage().firstRow + at.row * tileRows + blockInPair() * blockRows,
            at.column * (product().activates ? stage().width / 2 : stage().width)};
  }

  int stageIndex = 0;

private:
  const Stages &call;
  MultiGemmShared &shared;
  Cursor<MultiGemmShared::ticketSlots> cursor;
  int tile = 0;
};

/// The warp's threads share the polling, since each poll is a round trip to L2. The pair may have
/// drawn no tile of some stages, so it goes through all waits from `firstWait` on.
__device__ inline void awaitInputs(const MultiGemmParameters &call, const GemmStage &stage,
                                   int firstWait) {
  for (int wait = firstWait + lane(); wait < stage.waitCount; wait += 32)
    spinUntil(call.waits[wait], call.abortFlag);
  static_assert(plan::maxMultiGemmStages <= 32);
  if (const GemmStage &earlier = call.gemms.stages[lane()]; stage.after.stages >> lane() & 1U)
    spinUntil({earlier.done, earlier.doneValue});
  __syncwarp();
}

/// The warp calls `await(stage, firstWait)` before its first tile of each stage.
template <typename Await>
__device__ void loadStages(const Stages &call, MultiGemmShared &shared, Await await) {
  Loader<MultiGemmRing> loader{shared.ring};
  TileQueue queue(call, shared);
  for (int entered = -1;; entered = queue.stageIndex) {
    if (blockInPair() == 0 && cute::elect_one_sync())
      queue.draw();
    __syncwarp();
    if (!queue.next())
      return;
    if (entered != queue.stageIndex) {
      await(queue.stage(), entered < 0 ? 0 : call.stages[entered].waitCount);
      fenceAsyncProxy();
    }
    if (cute::elect_one_sync()) {
      const Product &product = queue.product();
      const int width = queue.stage().width;
      const TileIndex corner = queue.corner();
      // Under an activation, one block loads the gate's weights and the other the multiplier's.
      const int secondHalf = product.activates ? product.outputColumns : width / 2;
      const int column = corner.column + blockInPair() * secondHalf;
#pragma unroll 1
      for (int index = product.firstTerm; index < product.endTerm; ++index) {
        if (index == product.waitingTerm) {
          spinUntil({queue.stage().done, queue.stage().lowValue});
          fenceAsyncProxy();
        }
        const Term &term = call.terms[index];
        loader.loadTile(call.maps[term.input], corner.row, call.maps[term.weight],
                        column - term.firstColumn, width, weightBoxRows, term.depthSteps,
                        product.transposesWeight, term.firstDepth);
      }
    }
    __syncwarp();
  }
}

/// `IsDirect` adds transposed weights and slim tiles.
template <typename Element, bool IsDirect = false>
class MultiGemmWarp {
public:
  __device__ MultiGemmWarp(const Stages &call, MultiGemmShared &shared, int index)
      : call(call), warp{shared.ring, index}, queue(call, shared) {}

  __device__ __forceinline__ void run() {
    while (queue.next()) {
      // Until its first operands arrive, this tile may be waiting for the ones not yet counted. And
      // the link is idle until the first stage is.
      if ((IsDirect && uncountedStage == 0) ||
          !__all_sync(~0U, warp.shared.filled[warp.cursor.index].test_wait(warp.cursor.phase)))
        announce();
      if (IsDirect && queue.product().transposesWeight)
        computeTile<IsDirect>();
      else
        computeTile<false>();
      uncountedStage = queue.stageIndex;
      ++uncountedTiles;
    }
    announce();
  }

private:
  template <bool IsTransposed>
  __device__ __forceinline__ void computeTile() {
    if (queue.stage().width == plan::wideStageTile)
      computeTile<IsTransposed, plan::wideStageTile>();
    else if (!IsDirect || queue.stage().width == plan::narrowStageTile)
      computeTile<IsTransposed, plan::narrowStageTile>();
    else if constexpr (IsDirect)
      computeTile<IsTransposed, plan::slimStageTile>();
  }

  /// Each kind has an epilogue of its own. Were they to join before it, the compiler would move the
  /// sums between registers, and so wait for every wgmma.
  template <bool IsTransposed, int Width>
  __device__ __forceinline__ void computeTile() {
    Tile<Element, Width, MultiGemmRing> tile(warp);
    if (IsTransposed && queue.product().halves[0].data)
      prefetchHalves<Width>();
    tile.template multiply<IsTransposed>(queue.product().depthSteps, [&] { announce(); });
    const Product &product = queue.product();
    const TileIndex corner = queue.corner();
    constexpr bool hasEpilogues = Width > plan::slimStageTile;
    if constexpr (IsTransposed && hasEpilogues)
      if (product.halves[0].data) {
        differentiate<Width>(tile, corner, loadHalves(tile, corner));
        tile.clear();
        return;
      }
    if (!IsTransposed && hasEpilogues && product.activates) {
      if (const auto *bias = static_cast<const Element *>(product.bias)) {
        const int columns = product.outputColumns;
        tile.template addBias<Width / 2>(bias, corner.column, columns);
        tile.template addBias<Width / 2, Width / 2>(bias + columns, corner.column, columns);
      }
      if (product.stored[Gate].data) {
        store<Width / 2>(tile, Gate, corner);
        store<Width / 2, Width / 2>(tile, Multiplier, corner);
      }
      tile.activate(product.function);
      store<Width / 2>(tile, Output, corner);
      return;
    }
    if (IsDirect && product.scale != 1)
      tile.scale(product.scale);
    if (!IsTransposed && product.bias)
      tile.addBias(product.bias, corner.column, product.outputColumns);
    store<Width>(tile, Output, corner);
  }

  [[nodiscard]] __device__ int rowOf(TileIndex corner) const {
    return corner.row + warp.index * warpRows;
  }
  [[nodiscard]] __device__ const Element *halfAt(int half, int row, int column) const {
    const Matrix &matrix = queue.product().halves[half];
    return static_cast<const Element *>(matrix.data) + row * matrix.pitch + column;
  }

  /// Into the L2 cache. Each lane takes one row of one half.
  template <int Width>
  __device__ void prefetchHalves() const {
    constexpr int lineColumns = 64;
    const TileIndex corner = queue.corner();
    const int row = rowOf(corner) + lane() % warpRows;
    const int end = min(corner.column + Width, queue.product().outputColumns);
    for (int column = corner.column; column < end && row < queue.stage().endRow;
         column += lineColumns)
      asm volatile("prefetch.global.L2 [%0];" ::"l"(halfAt(lane() / warpRows, row, column)));
  }

  template <typename AnyTile>
  __device__ __forceinline__ auto loadHalves(const AnyTile &tile, TileIndex corner) const {
    const auto load = [&](int half) {
      return tile.loadChunk(
          halfAt(half, rowOf(corner), corner.column), queue.product().halves[half].pitch,
          queue.stage().endRow - rowOf(corner), queue.product().outputColumns - corner.column);
    };
    return cute::make_tuple(load(0), load(1));
  }

  /// Chunk by chunk, from column `First` of the tile, which lies at `corner`.
  template <int Width, int First = 0, typename AnyTile, typename Halves>
  __device__ __forceinline__ void differentiate(AnyTile &tile, TileIndex corner,
                                                const Halves &halves) {
    tile.template differentiate<First>(queue.product().function, cute::get<0>(halves),
                                       cute::get<1>(halves),
                                       [&] { store<chunkColumns, First>(tile, Output, corner); });
    if constexpr (First + chunkColumns < Width) {
      const TileIndex next{corner.row, corner.column + chunkColumns};
      const Halves ahead = loadHalves(tile, next);
      store<chunkColumns, First>(tile, Multiplier, corner);
      differentiate<Width, First + chunkColumns>(tile, next, ahead);
    } else {
      store<chunkColumns, First>(tile, Multiplier, corner);
    }
  }

  /// Rows past the stage's end are another stage's, and TMA cannot leave them out.
  template <int Columns, int First = 0, typename AnyTile>
  __device__ __forceinline__ void store(AnyTile &tile, Stored which, TileIndex corner) {
    const Product &product = queue.product();
    const Matrix &target = product.stored[which];
    const int row = rowOf(corner);
    const int rows = queue.stage().endRow - row;
    if (rows >= warpRows)
      tile.template store<Columns, First>(call.maps[product.storedMaps[which]], row, corner.column);
    else if (rows > 0)
      tile.template storeCorner<Columns, First>(
          static_cast<Element *>(target.data) + row * target.pitch + corner.column, target.pitch,
          rows, product.outputColumns - corner.column);
  }

  /// Counts this warp's tiles of a stage, once it has left that stage.
  __device__ void announce() {
    if (uncountedTiles == 0 || uncountedStage == queue.stageIndex)
      return;
    if (lane() == 0) {
      publishStores();
      atomicAdd(call.stages[uncountedStage].done, uncountedTiles);
    }
    uncountedTiles = 0;
    __syncwarp();
  }

  const Stages &call;
  MathWarp<MultiGemmRing> warp;
  TileQueue queue;
  int uncountedStage = 0;
  uint32_t uncountedTiles = 0;
};

template <typename Element>
__global__ void __cluster_dims__(2) __maxnreg__(128)
    multiGemmKernel(const __grid_constant__ MultiGemmParameters call) {
  extern __shared__ __align__(1024) std::byte memory[];
  auto &shared = *reinterpret_cast<MultiGemmShared *>(memory);
  shared.initialize();
  runPair(
      shared.ring,
      [&] {
        loadStages(call.gemms, shared, [&](const GemmStage &stage, int firstWait) {
          awaitInputs(call, stage, firstWait);
        });
      },
      [&](int warp) { MultiGemmWarp<Element>(call.gemms, shared, warp).run(); });
}

template <typename Element>
Kernel describeMultiGemmKernel() {
  return {reinterpret_cast<const void *>(multiGemmKernel<Element>), blockThreads,
          sizeof(MultiGemmShared)};
}

} // namespace tpo::runtime::cuda::fused
