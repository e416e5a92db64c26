// Several GEMMs, each cut by rows into links, as one persistent kernel.
//
// Pairs of SMs draw tiles from one queue, link after link, so a link that does not fill the GPU
// shares it with the next, and no wave is left part empty. A tile waits only for tiles drawn before
// it, so the kernel makes progress with any number of its blocks resident.
#pragma once

#include "device/cuda/fused/MultiGemmParameters.h"
#include "device/cuda/fused/Tile.cuh"

namespace tpo::runtime::cuda::fused {

using ChainRing = Shared<plan::wideChainTile>;

struct ChainShared {
  /// The loader is at most a ring of stages ahead of the math warps, and so as many tiles. A slot
  /// has therefore been read before its turn comes again.
  static constexpr int ticketSlots = 2 * ChainRing::stages;

  ChainRing ring;
  cutlass::arch::ClusterTransactionBarrier drawn[ticketSlots];
  uint32_t ticket[ticketSlots];
};

/// Follows the tiles that the pair draws.
class TileQueue {
public:
  __device__ TileQueue(const ChainParameters &call, ChainShared &shared)
      : call(call), shared(shared) {}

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
    while (linkIndex < call.linkCount && tile >= call.links[linkIndex].endTile)
      ++linkIndex;
    return linkIndex < call.linkCount;
  }

  [[nodiscard]] __device__ const Link &link() const { return call.links[linkIndex]; }
  [[nodiscard]] __device__ const Product &product() const { return call.products[link().product]; }

  /// This block's first row, and the tile's first column of the output.
  [[nodiscard]] __device__ TileIndex corner() const {
    const int firstTile = linkIndex == 0 ? 0 : call.links[linkIndex - 1].endTile;
    const TileIndex at = locateTile(tile - firstTile, link().rowTiles,
                                    (link().endTile - firstTile) / link().rowTiles);
    return {link().firstRow + at.row * tileRows + blockInPair() * blockRows,
            at.column * (product().activates ? link().width / 2 : link().width)};
  }

  int linkIndex = 0;

private:
  const ChainParameters &call;
  ChainShared &shared;
  Cursor<ChainShared::ticketSlots> cursor;
  int tile = 0;
};

/// The warp's threads share the polling, since each poll is a round trip to L2. The pair may have
/// drawn no tile of some links, so it passes all gates from `firstGate` on.
__device__ inline void awaitInputs(const ChainParameters &call, const Link &link, int firstGate) {
  for (int gate = firstGate + lane(); gate < link.gateCount; gate += 32)
    awaitGate(call.gates[gate], call.abortFlag);
  static_assert(plan::maxChainLinks <= 32);
  if (link.after >> lane() & 1U)
    awaitGate({call.links[lane()].done, call.links[lane()].doneValue});
  __syncwarp();
  fenceAsyncProxy();
}

__device__ inline void loadChain(const ChainParameters &call, ChainShared &shared) {
  Loader<ChainRing> loader{shared.ring};
  TileQueue queue(call, shared);
  for (int entered = -1;; entered = queue.linkIndex) {
    if (blockInPair() == 0 && cute::elect_one_sync())
      queue.draw();
    __syncwarp();
    if (!queue.next())
      return;
    if (entered != queue.linkIndex)
      awaitInputs(call, queue.link(), entered < 0 ? 0 : call.links[entered].gateCount);
    if (cute::elect_one_sync()) {
      const Product &product = queue.product();
      const int width = queue.link().width;
      const TileIndex corner = queue.corner();
      // Under an activation, one block loads the gate's weights and the other the multiplier's.
      const int secondHalf = product.activates ? product.outputColumns : width / 2;
      loader.loadTile(product.input, corner.row, product.weight,
                      corner.column + blockInPair() * secondHalf, width, chainBoxRows,
                      product.depthSteps);
    }
    __syncwarp();
  }
}

template <typename Element>
class ChainWarp {
public:
  __device__ ChainWarp(const ChainParameters &call, ChainShared &shared, int index)
      : call(call), warp{shared.ring, index}, queue(call, shared) {}

  __device__ void run() {
    while (queue.next()) {
      // Until its first stage has arrived, this tile may be waiting for the ones not yet counted.
      if (!__all_sync(~0U, warp.shared.filled[warp.cursor.index].test_wait(warp.cursor.phase)))
        announce();
      if (queue.link().width == plan::wideChainTile)
        computeTile<plan::wideChainTile>();
      else
        computeTile<plan::narrowChainTile>();
      uncountedLink = queue.linkIndex;
      ++uncountedTiles;
    }
    announce();
  }

private:
  template <int Width>
  __device__ void computeTile() {
    Tile<Element, Width, ChainRing> tile(warp);
    tile.multiply(queue.product().depthSteps, [&] { announce(); });
    const Product &product = queue.product();
    const TileIndex corner = queue.corner();
    if (product.activates) {
      if (product.stored[Gate].data) {
        store<Width / 2>(tile, Gate, corner);
        store<Width / 2, Width / 2>(tile, Multiplier, corner);
      }
      tile.activate();
      store<Width / 2>(tile, Output, corner);
      return;
    }
    if (product.bias)
      tile.addBias(product.bias, corner.column, product.outputColumns);
    store<Width>(tile, Output, corner);
  }

  /// Rows past the link's end are another link's, and TMA cannot leave them out.
  template <int Columns, int First = 0, typename AnyTile>
  __device__ void store(AnyTile &tile, Stored which, TileIndex corner) {
    const Product &product = queue.product();
    const Matrix &target = product.stored[which];
    const int row = corner.row + warp.index * warpRows;
    const int rows = queue.link().endRow - row;
    if (rows >= warpRows)
      tile.template store<Columns, First>(product.storedMaps[which], row, corner.column);
    else if (rows > 0)
      tile.template storeCorner<Columns, First>(
          static_cast<Element *>(target.data) + row * target.pitch + corner.column, target.pitch,
          rows, product.outputColumns - corner.column);
  }

  /// Counts this warp's tiles of a link, once it has left that link.
  __device__ void announce() {
    if (uncountedTiles == 0 || uncountedLink == queue.linkIndex)
      return;
    if (lane() == 0) {
      publishStores();
      atomicAdd(call.links[uncountedLink].done, uncountedTiles);
    }
    uncountedTiles = 0;
    __syncwarp();
  }

  const ChainParameters &call;
  MathWarp<ChainRing> warp;
  TileQueue queue;
  int uncountedLink = 0;
  uint32_t uncountedTiles = 0;
};

template <typename Element>
__global__ void __cluster_dims__(2) __maxnreg__(128)
    chainKernel(const __grid_constant__ ChainParameters call) {
  extern __shared__ __align__(1024) std::byte memory[];
  auto &shared = *reinterpret_cast<ChainShared *>(memory);
  if (threadIdx.x == 0)
    for (auto &drawn : shared.drawn)
      drawn.init(1);
  runPair(
      shared.ring, [&] { loadChain(call, shared); },
      [&](int warp) { ChainWarp<Element>(call, shared, warp).run(); });
}

template <typename Element>
Kernel describeChainKernel() {
  return {reinterpret_cast<const void *>(chainKernel<Element>), blockThreads, sizeof(ChainShared)};
}

} // namespace tpo::runtime::cuda::fused
