// A persistent GEMM for Hopper, on CUTLASS's TMA, wgmma and barrier primitives, that waits for rows
// and announces them as it goes.
//
// One thread loads, and two warpgroups multiply. The kernel takes three quarters of an SM's
// registers and leaves 18 KB of its shared memory, so that the reduce that it feeds, or waits for,
// can run on the same SMs.
#pragma once

#include "cuda/fused/Parameters.h"

#define CUTE_SM90_EXTENDED_MMA_SHAPES_ENABLED
#include <cute/tensor.hpp> // First: the other CuTe headers rely on it.

#include <cuda/atomic>
#include <cute/arch/cluster_sm90.hpp>
#include <cute/arch/copy_sm90.hpp>
#include <cute/arch/copy_sm90_desc.hpp>
#include <cute/arch/copy_sm90_tma.hpp>
#include <cute/atom/mma_atom.hpp>
#include <cutlass/arch/barrier.h>
#include <cutlass/arch/reg_reconfig.h>
#include <cutlass/numeric_conversion.h>

namespace tpo::runtime::cuda::fused {

constexpr int warpgroupThreads = 128;
constexpr int blockThreads = 3 * warpgroupThreads;
constexpr int sharedBudgetBytes = 208 << 10;
constexpr int rowBytes = stepDepth * 2;
constexpr int chunkBytes = warpRows * chunkColumns * 2;
/// Tiles go down a band of this many rows of tiles before moving right, so that those in flight
/// share their operands in L2.
constexpr int bandRowTiles = 8;

template <int Width>
struct Shared {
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

/// Deals tiles to the pairs in turn, segment after segment. `visit` gets this block's first row,
/// and the tile's column.
template <typename Enter, typename Visit>
__device__ void forEachTile(const Parameters &call, Enter enter, Visit visit) {
  const int pairs = gridDim.x / 2;
  const int bandTiles = bandRowTiles * call.columnTiles;
  int tile = blockIdx.x / 2;
  for (int index = 0; index < call.segmentCount; ++index) {
    const Segment &segment = call.segments[index];
    enter(index);
    const int tiles = segment.rowTiles * call.columnTiles;
    for (; tile < tiles; tile += pairs) {
      const int bandStart = tile / bandTiles * bandRowTiles;
      const int height = min(bandRowTiles, segment.rowTiles - bandStart);
      const int rowTile = segment.firstRowTile + bandStart + tile % bandTiles % height;
      visit(rowTile * tileRows + static_cast<int>(blockIdx.x % 2) * blockRows,
            tile % bandTiles / height);
    }
    tile -= tiles;
  }
}

__device__ inline void fenceAsyncProxy() { asm volatile("fence.proxy.async.global;" ::: "memory"); }

__device__ inline void awaitGate(const Segment &segment) {
  if (!segment.gate)
    return;
  const ::cuda::atomic_ref<uint32_t, ::cuda::thread_scope_system> gate(
      *const_cast<uint32_t *>(segment.gate));
  while (static_cast<int32_t>(gate.load(::cuda::memory_order_acquire) - segment.gateValue) < 0)
    __nanosleep(100);
  // TMA reads through the async proxy, which an acquire does not order.
  fenceAsyncProxy();
}

template <int Width>
__device__ void load(const Parameters &call, Shared<Width> &shared) {
  constexpr auto hint = static_cast<uint64_t>(cute::TMA::CacheHintSm90::EVICT_NORMAL);
  constexpr uint16_t bothBlocks = 0b11;
  const int firstWeightRow = blockIdx.x % 2 * (Width / 2);
  Cursor<Shared<Width>::stages> cursor;
  forEachTile(
      call, [&](int segment) { awaitGate(call.segments[segment]); },
      [&](int row, int columnTile) {
        for (int step = 0; step < call.depthSteps; ++step, cursor.advance()) {
          auto &stage = shared.stage[cursor.index];
          auto *filled = reinterpret_cast<uint64_t *>(&shared.filled[cursor.index]);
          shared.emptied[cursor.index].wait(cursor.phase ^ 1U);
          shared.filled[cursor.index].arrive_and_expect_tx(sizeof(stage));
          cute::SM90_TMA_LOAD_2D::copy(&call.input, filled, hint, stage.input, step * stepDepth,
                                       row);
          cute::SM90_TMA_LOAD_MULTICAST_2D::copy(
              &call.weight, filled, bothBlocks, hint, stage.weight + firstWeightRow * rowBytes,
              step * stepDepth, columnTile * Width + firstWeightRow);
        }
      });
  // Any sooner, and the next kernel could sit in the room that a gate's producer needs.
  cudaTriggerProgrammaticLaunchCompletion();
}

/// One warp's share of the arithmetic: 16 rows of each tile.
template <typename Element, int Width>
class MathWarp {
public:
  __device__ MathWarp(const Parameters &call, Shared<Width> &shared, int warp)
      : call(call), shared(shared), warp(warp) {}

  __device__ void run() {
    forEachTile(
        call, [&](int segment) { entered = segment; },
        [&](int row, int columnTile) {
          multiply();
          store(row + warp * warpRows, columnTile * Width);
        });
    entered = call.segmentCount;
    announce();
    // The last stores still read this block's shared memory.
    if (lane() == 0)
      cute::tma_store_wait<0>();
  }

private:
  /// An instruction's operands must fit in the registers that the kernel is launched with.
  static constexpr int mmaWidth = Width > 192 ? Width / 2 : Width;
  using Mma = decltype(cute::GMMA::ss_op_selector<
                       Element, Element, float,
                       cute::Shape<cute::_64, cute::Int<mmaWidth>, cute::Int<stepDepth>>>());
  static constexpr int sumCount = Width / 2;

  __device__ static int lane() { return threadIdx.x % 32; }

  /// Depth-major rows under the 128-byte swizzle.
  __device__ static uint64_t describe(const std::byte *rows) {
    cute::GmmaDescriptor descriptor;
    descriptor.bitfield.start_address_ = cute::cast_smem_ptr_to_uint(rows) >> 4U;
    descriptor.bitfield.leading_byte_offset_ = 1;
    descriptor.bitfield.stride_byte_offset_ = 8 * rowBytes / 16;
    descriptor.bitfield.layout_type_ = static_cast<uint8_t>(cute::GMMA::LayoutType::B128);
    return descriptor;
  }

  template <size_t... Index>
  __device__ void mma(uint64_t input, uint64_t weight, bool accumulate,
                      std::index_sequence<Index...>) {
    const auto scale = accumulate ? cute::GMMA::ScaleOut::One : cute::GMMA::ScaleOut::Zero;
    Mma::fma(input, weight, sums[Index]..., scale);
    if constexpr (mmaWidth < Width)
      Mma::fma(input, weight + mmaWidth * rowBytes / 16, sums[mmaWidth / 2 + Index]..., scale);
  }

  __device__ void pinSums() {
#pragma unroll
    for (float &sum : sums)
      cute::warpgroup_fence_operand(sum);
  }

  /// Both blocks fill a stage, so both hear that it is free.
  __device__ void release(int stage) { shared.emptied[stage].arrive(lane(), lane() < 2); }

  __device__ void multiply() {
    const uint64_t firstInput = describe(shared.stage[0].input + warp / 4 * 64 * rowBytes);
    const uint64_t firstWeight = describe(shared.stage[0].weight);
    // By then the previous tile's stores have landed, and waiting for them costs nothing.
    const int announceStep = min(3, call.depthSteps - 1);
    int previous = 0;
    pinSums();
    for (int step = 0; step < call.depthSteps; ++step, cursor.advance()) {
      shared.filled[cursor.index].wait(cursor.phase);
      const int offset = cursor.index * (Shared<Width>::stageBytes / 16);
      cute::warpgroup_arrive();
#pragma unroll
      for (int slice = 0; slice < stepDepth / 16; ++slice)
        mma(firstInput + offset + 2 * slice, firstWeight + offset + 2 * slice,
            step > 0 || slice > 0, std::make_index_sequence<mmaWidth / 2>());
      cute::warpgroup_commit_batch();
      cute::warpgroup_wait<1>();
      if (step > 0)
        release(previous);
      previous = cursor.index;
      if (step == announceStep)
        announce();
    }
    cute::warpgroup_wait<0>();
    pinSums();
    release(previous);
  }

  /// Counts this warp out of every segment before the one that it is in.
  __device__ void announce() {
    if (announced == entered)
      return;
    if (lane() == 0 && call.segments[0].done) {
      // Not tma_store_wait, which only waits until shared memory has been read.
      asm volatile("cp.async.bulk.wait_group 0;" ::: "memory");
      fenceAsyncProxy();
      __threadfence();
      for (int segment = announced; segment < entered; ++segment)
        if (uint32_t *done = call.segments[segment].done)
          atomicAdd(done, 1);
    }
    announced = entered;
    __syncwarp();
  }

  /// A thread holds two neighbours out of every eight columns, in two rows.
  __device__ void addBias(int firstColumn) {
#pragma unroll
    for (int index = 0; index < sumCount; index += 4)
      if (const int column = firstColumn + 2 * index + lane() % 4 * 2; column < call.columns)
#pragma unroll
        for (int element = 0; element < 4; ++element)
          sums[index + element] +=
              static_cast<float>(static_cast<const Element *>(call.bias)[column + element % 2]);
  }

  __device__ uint32_t pack(int first) const {
    cutlass::Array<float, 2> pair;
    pair[0] = sums[first];
    pair[1] = sums[first + 1];
    const auto rounded = cutlass::NumericArrayConverter<Element, float, 2>()(pair);
    return reinterpret_cast<const uint32_t &>(rounded);
  }

  __device__ void stage(int chunk, std::byte *staging) const {
    const int laneRow = lane() % warpRows;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int first = (2 * chunk + half) * 8;
      // The 64-byte swizzle, which keeps the eight rows of a matrix in different banks.
      const int unit = (2 * half + lane() / warpRows) ^ (laneRow / 2 % 4);
      cute::SM90_U32x4_STSM_N::copy(
          pack(first), pack(first + 2), pack(first + 4), pack(first + 6),
          reinterpret_cast<cute::uint128_t *>(staging)[laneRow * 4 + unit]);
    }
  }

  __device__ void store(int row, int firstColumn) {
    constexpr int chunks = Shared<Width>::chunks;
    constexpr int slots = Shared<Width>::slots;
    // A tile that fits goes out behind one fence. A wider one goes round the slots.
    constexpr int batch = slots == chunks ? chunks : 1;
    if (call.bias)
      addBias(firstColumn);
#pragma unroll
    for (int chunk = 0; chunk < chunks; chunk += batch) {
      if (lane() == 0)
        cute::tma_store_wait<slots / batch - 1>();
      __syncwarp();
#pragma unroll
      for (int index = 0; index < batch; ++index)
        stage(chunk + index, shared.staging[warp][slot + index]);
      cute::tma_store_fence();
      __syncwarp();
      if (lane() == 0) {
#pragma unroll
        for (int index = 0; index < batch; ++index)
          cute::SM90_TMA_STORE_2D::copy(&call.output, shared.staging[warp][slot + index],
                                        firstColumn + (chunk + index) * chunkColumns, row);
        cute::tma_store_arrive();
      }
      slot = slot + batch == slots ? 0 : slot + batch;
    }
    __syncwarp();
  }

  const Parameters &call;
  Shared<Width> &shared;
  const int warp;
  Cursor<Shared<Width>::stages> cursor;
  int slot = 0;
  int entered = 0;
  int announced = 0;
  float sums[sumCount];
};

template <typename Element, int Width>
__global__ void __cluster_dims__(2) __maxnreg__(128)
    gemmKernel(const __grid_constant__ Parameters call) {
  extern __shared__ __align__(1024) std::byte memory[];
  auto &shared = *reinterpret_cast<Shared<Width> *>(memory);
  // The shuffle tells the compiler that a warp's threads agree.
  const int warp = __shfl_sync(~0U, static_cast<int>(threadIdx.x / 32), 0);

  if (threadIdx.x == 0) {
    cute::prefetch_tma_descriptor(&call.input);
    cute::prefetch_tma_descriptor(&call.weight);
    cute::prefetch_tma_descriptor(&call.output);
    for (int stage = 0; stage < Shared<Width>::stages; ++stage) {
      shared.filled[stage].init(1);
      shared.emptied[stage].init(2 * mathWarps);
    }
    cutlass::arch::fence_barrier_init();
  }
  __syncwarp();
  cute::cluster_sync();
  cudaGridDependencySynchronize();

  if (warp >= mathWarps) {
    cutlass::arch::warpgroup_reg_dealloc<32>();
    if (warp == mathWarps && cute::elect_one_sync())
      load(call, shared);
  } else {
    cutlass::arch::warpgroup_reg_alloc<176>();
    MathWarp<Element, Width>(call, shared, warp).run();
  }
  // The other block may still signal this one's barriers.
  __syncwarp();
  cute::cluster_sync();
}

template <typename Element, size_t... Index>
Kernel kernelAt(size_t widthIndex, std::index_sequence<Index...>) {
  const Kernel kernels[] = {{reinterpret_cast<const void *>(gemmKernel<Element, tileWidths[Index]>),
                             blockThreads, sizeof(Shared<tileWidths[Index]>)}...};
  return kernels[widthIndex];
}

} // namespace tpo::runtime::cuda::fused
