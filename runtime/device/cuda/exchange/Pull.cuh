// Reduce-scatter, residual, norm and all-gather, by loads from the peers' memory. Stores that
// outrun a link would stall a GEMM on the same GPU; loads do not.
//
// One warpgroup of each block draws items from one queue, exchange after exchange. An item waits
// only for what is listed before it, here or on a peer, so the kernel makes progress with any
// number of its blocks resident. Every rank raises three flags for each exchange, on every rank:
//
//   PartialsReady  by the first item, once all that the exchange follows has ended
//   RowsReady      once the rank's own rows are written, and so its reads of partial sums are over
//   RowsTaken      once it has gathered the others' rows, which they may then overwrite
#pragma once

#include "device/cuda/exchange/Rows.cuh"
#include "device/cuda/exchange/Waits.cuh"

namespace tpo::runtime::cuda::exchange {

struct PullShared {
  /// What a block of the persistent GEMM has room for. A wider row waits where its result goes.
  static constexpr int mostCachedColumns = 8192;

  uint4 cache[mostCachedColumns / wideLanes];
  float warpSums[3][plan::exchangeThreads / warpLanes];
  int item;
};

/// The flags and counters of one launch. Whole warps call its functions.
class Flags {
public:
  /// After the previous kernel has ended.
  __device__ explicit Flags(const Pulls &call)
      : call(call), board(*call.links.board), launch(shared(board.launches.value) + 1) {}

  __device__ void raise(int exchange, DirectBoard::Phase phase) const {
    if (call.links.pace.hopNanos != 0)
      holdUntil(nowNanos() + call.links.pace.hopNanos);
    __syncwarp();
    if (lane() < call.links.ranks) {
      uint64_t *const flag = call.links.flags[lane()] +
                             (exchange * DirectBoard::PhaseCount + phase) * plan::maxDirectRanks;
      asm volatile("st.release.sys.u64 [%0], %1;" ::"l"(flag), "l"(launch) : "memory");
    }
  }

  __device__ void await(int exchange, DirectBoard::Phase phase) const {
    const Pulled &pulled = call.exchanges[exchange];
    if (lane() < call.links.ranks) {
      const uint64_t *const flag = &board.flags[exchange][phase][lane()];
      const uint32_t mark =
          phase == DirectBoard::PartialsReady ? pulled.firstMark : pulled.lastMark;
      awaitPeer(call.links, mark, [&] {
        uint64_t seen;
        asm volatile("ld.acquire.sys.u64 %0, [%1];" : "=l"(seen) : "l"(flag) : "memory");
        if (seen < launch)
          __nanosleep(pollNanos);
        return seen >= launch;
      });
    }
    __syncwarp();
  }

  __device__ void await(Prerequisites after) const {
    if (after.stages >> lane() & 1U)
      awaitCount(board.stagesDone[lane()].value, call.stageCounts[lane()]);
    if (uint32_t{after.exchanges} >> lane() & 1U)
      awaitCount(board.itemsGathered[lane()].value, call.exchanges[lane()].gatherItems);
    __syncwarp();
    for (uint32_t left = after.takenByPeers; left != 0; left &= left - 1)
      await(__ffs(left) - 1, DirectBoard::RowsTaken);
  }

  __device__ void awaitFirstGathered(int exchange) const {
    awaitCount(board.itemsGathered[exchange].value, 1);
  }

  /// Keeps the kernel from ending while peers read this rank's rows.
  __device__ void awaitAllTaken() const {
    for (int exchange = 0; exchange < call.count; ++exchange)
      if (call.exchanges[exchange].pieceCount > 0)
        await(exchange, DirectBoard::RowsTaken);
  }

  /// Whether this was the last of `total`. What the block wrote before is published with it.
  __device__ static bool countUp(uint32_t &counter, uint32_t total) {
    uint32_t before = 0;
    if (lane() == 0)
      asm volatile("atom.acq_rel.gpu.add.u32 %0, [%1], 1;"
                   : "=r"(before)
                   : "l"(&counter)
                   : "memory");
    return __shfl_sync(~0U, before, 0) + 1 == total;
  }

  /// By one warp of each block, once the block is done. The last readies the board for the next
  /// launch.
  __device__ void leave() const {
    if (!countUp(board.blocksLeft.value, gridDim.x))
      return;
    static_assert(plan::maxMultiGemmStages == warpLanes);
    board.stagesDone[lane()].value = 0;
    if (lane() < plan::maxExchanges)
      board.itemsReduced[lane()].value = board.itemsGathered[lane()].value = 0;
    if (lane() == 0) {
      board.blocksLeft.value = board.tileTickets.value = board.itemTickets.value = 0;
      board.launches.value = launch;
    }
  }

private:
  static constexpr int pollNanos = 40;

  __device__ static int lane() { return threadIdx.x % warpLanes; }

  __device__ static void awaitCount(const uint32_t &counter, uint32_t value) {
    for (uint32_t seen;; __nanosleep(pollNanos)) {
      asm volatile("ld.acquire.gpu.u32 %0, [%1];" : "=r"(seen) : "l"(&counter) : "memory");
      if (seen >= value)
        return;
    }
  }

  const Pulls &call;
  DirectBoard &board;
  const uint64_t launch;
};

/// One warpgroup.
struct Warpgroup {
  __device__ static int thread() { return threadIdx.x % plan::exchangeThreads; }
  __device__ static int size() { return plan::exchangeThreads; }
  __device__ static bool isFirstWarp() { return thread() < warpLanes; }
  __device__ static void sync() {
    asm volatile("bar.sync 1, %0;" ::"n"(plan::exchangeThreads) : "memory");
  }

  template <int Count>
  __device__ void sum(float (&values)[Count]) const {
    // Another warp may still be reading the last call's sums.
    sync();
#pragma unroll
    for (int index = 0; index < Count; ++index) {
      for (int distance = warpLanes / 2; distance > 0; distance /= 2)
        values[index] += __shfl_xor_sync(~0U, values[index], distance);
      memory.warpSums[index][thread() / warpLanes] = values[index];
    }
    sync();
#pragma unroll
    for (int index = 0; index < Count; ++index) {
      values[index] = 0;
      for (const float warpSum : memory.warpSums[index])
        values[index] += warpSum;
    }
  }

  PullShared &memory;
};

/// One row of the partial sums of up to `Ranks` ranks.
template <typename P, int Ranks>
class PulledPartials {
public:
  static constexpr int batch = plan::packetsInFlight(Ranks);
  struct Loaded {
    P packets[Ranks];
  };

  __device__ PulledPartials(const PeerLinks &links, const Pulled &pulled, int64_t row)
      : pulled(pulled), first(row * pulled.partialPitch),
        paced(links, Warpgroup::thread() == 0, (pulled.partialCount - 1) * pulled.work.columns * 2,
              (pulled.work.columns - 1) / (batch * plan::exchangeThreads * wideLanes) + 1) {}

  __device__ Loaded load(int column) const {
    Loaded loaded{};
#pragma unroll
    for (int rank = 0; rank < Ranks; ++rank)
      if (rank < pulled.partialCount)
        loaded.packets[rank] = P::load(pulled.partials[rank], first + column);
    return loaded;
  }

  __device__ static Sums sum(int /*column*/, const Loaded &loaded) {
    Sums total;
#pragma unroll
    for (const P &packet : loaded.packets)
      total += packet;
    return total;
  }

  __device__ void finish() const { paced.finish(); }

private:
  const Pulled &pulled;
  int64_t first;
  PacedLoads paced;
};

template <typename P, int Ranks>
__device__ void reduceRows(const PeerLinks &links, const Pulled &pulled, int item, Warpgroup team) {
  const RowWork &work = pulled.work;
  for (int64_t row = item; row < pulled.rows; row += pulled.reduceItems) {
    PulledPartials<P, Ranks> partials(links, pulled, row);
    void *const cache = work.columns <= PullShared::mostCachedColumns
                            ? static_cast<void *>(team.memory.cache)
                            : static_cast<uint16_t *>(work.result.data) + row * work.result.pitch;
    const auto ofItem = [&](float *sums) {
      return ColumnSums{sums ? sums + int64_t{item} * work.columns : nullptr, row == item};
    };
    if (work.isGradient)
      differentiateNorm<P>(work, row, team, partials, cache, ofItem(work.normSums),
                           ofItem(work.biasSums));
    else
      addAndNorm<P>(work, row, team, partials, cache, [](bool, int, const P &) {});
  }
}

__device__ inline void gatherChunk(const PeerLinks &links, const Pulled &pulled, int item) {
  constexpr int perRound = gatherPackets * plan::exchangeThreads;
  const Pulled::Piece &piece = pulled.pieces[item % pulled.pieceCount];
  const int64_t chunks = pulled.gatherItems / pulled.pieceCount;
  // Equal chunks end together, so the first to end tells that the link will soon be free.
  const int64_t share = (piece.packets + chunks * warpLanes - 1) / (chunks * warpLanes) * warpLanes;
  const int64_t begin = item / pulled.pieceCount * share;
  const int count = static_cast<int>(max(int64_t{0}, min(piece.packets - begin, share)));
  const uint4 *const source = piece.source + begin;

#pragma unroll 1
  for (int first = 0; first < count; first += perRound) {
    const PacedLoads paced(links, Warpgroup::thread() == 0 && piece.destination,
                           min(count - first, perRound) * int64_t{sizeof(uint4)}, 1);
    uint4 packets[gatherPackets] = {};
#pragma unroll
    for (int index = 0; index < gatherPackets; ++index)
      if (const int at = first + index * plan::exchangeThreads + Warpgroup::thread(); at < count)
        packets[index] = source[at];
    paced.finish();
    const auto storeTo = [&](uint4 *target) {
#pragma unroll
      for (int index = 0; index < gatherPackets; ++index)
        if (const int at = first + index * plan::exchangeThreads + Warpgroup::thread(); at < count)
          target[begin + at] = packets[index];
    };
    if (piece.destination)
      storeTo(piece.destination);
    if (piece.kept)
      storeTo(piece.kept);
  }
}

/// Starts this rank's own operands on their way to the L2 cache.
__device__ inline void prefetchRow(const RowWork &work, int64_t row) {
  constexpr int lineColumns = 64;
  for (int column = Warpgroup::thread() * lineColumns; column < work.columns;
       column += Warpgroup::size() * lineColumns) {
    const auto prefetch = [&](const void *data, int64_t pitch) {
      if (data)
        asm volatile("prefetch.global.L2 [%0];" ::"l"(static_cast<const uint16_t *>(data) +
                                                      row * pitch + column));
    };
    prefetch(work.norm, 0);
    prefetch(work.residual.data, work.residual.pitch);
    prefetch(work.isGradient ? work.sum.data : nullptr, work.sum.pitch);
  }
}

template <typename P>
__device__ void pullItem(const Pulls &call, const Flags &flags, int exchange, int item,
                         Warpgroup team) {
  const Pulled &pulled = call.exchanges[exchange];
  const bool reduces = item < pulled.reduceItems;
  if (reduces && item < pulled.rows)
    prefetchRow(pulled.work, item);
  if (team.isFirstWarp()) {
    if (reduces && exchange > 0 && item >= pulled.earlyItems)
      flags.awaitFirstGathered(exchange - 1);
    if (item == 0) {
      flags.await(pulled.after);
      flags.raise(exchange, DirectBoard::PartialsReady);
    }
    flags.await(exchange, reduces ? DirectBoard::PartialsReady : DirectBoard::RowsReady);
  }
  team.sync();

  if (!reduces && pulled.pieceCount > 0)
    gatherChunk(call.links, pulled, item - pulled.reduceItems);
  else if (reduces && pulled.partialCount <= 4)
    reduceRows<P, 4>(call.links, pulled, item, team);
  else if (reduces)
    reduceRows<P, plan::maxDirectRanks>(call.links, pulled, item, team);

  team.sync();
  DirectBoard &board = *call.links.board;
  if (team.isFirstWarp() &&
      Flags::countUp((reduces ? board.itemsReduced : board.itemsGathered)[exchange].value,
                     reduces ? pulled.reduceItems : pulled.gatherItems) &&
      (reduces || pulled.pieceCount > 0))
    flags.raise(exchange, reduces ? DirectBoard::RowsReady : DirectBoard::RowsTaken);
}

/// By one warpgroup. Returns once no item is left to draw.
template <typename P>
__device__ void pullItems(const Pulls &call, PullShared &memory) {
  const Flags flags(call);
  const Warpgroup team{memory};
  for (int exchange = 0;;) {
    // Not by the first warp, which may still be raising a flag.
    if (team.thread() == warpLanes)
      memory.item = static_cast<int>(atomicAdd(&call.links.board->itemTickets.value, 1));
    team.sync();
    const int item = memory.item;
    while (exchange < call.count && item >= call.exchanges[exchange].endItem)
      ++exchange;
    if (exchange == call.count) {
      // The first to run out of items, so that the waits pass under the last tiles.
      if (item == call.exchanges[exchange - 1].endItem && team.isFirstWarp())
        flags.awaitAllTaken();
      return;
    }
    pullItem<P>(call, flags, exchange,
                item - (exchange == 0 ? 0 : call.exchanges[exchange - 1].endItem), team);
  }
}

} // namespace tpo::runtime::cuda::exchange
