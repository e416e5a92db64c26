// A GEMM of so few rows that its time is that of reading the weight.
//
// The weight takes the tensor cores' long side. A block fills its shared memory with weights while
// the kernel before it still runs. The blocks of a cluster each take a part of the depth, and add
// their sums in a fixed order.
#include "device/cuda/fused/Tile.cuh"
#include "kernels/gemm/cuda/ThinParameters.h"

namespace tpo::runtime::cuda::thin {
namespace {

using fused::lane;
using fused::rowBytes;
using fused::stepDepth;
using fused::warpgroupThreads;

struct Barriers {
  cutlass::arch::ClusterTransactionBarrier filled[mostStages];
  cutlass::arch::ClusterBarrier emptied[mostStages];
};

template <typename Element, int Rows>
class Block {
public:
  __device__ Block(const Parameters &call, std::byte *memory, Barriers &barriers)
      : call(call), memory(memory), barriers(barriers), width(call.slabs * slabColumns),
        firstColumn(blockIdx.x / call.splits * width), split(blockIdx.x % call.splits),
        firstStep(split * call.depthSteps / call.splits),
        steps((split + 1) * call.depthSteps / call.splits - firstStep) {}

  /// On one warp.
  __device__ void load() const {
    const bool startsStage = lane() < min(steps, call.stages);
    if (startsStage)
      loadWeights(lane(), lane());
    __syncwarp();
    cudaGridDependencySynchronize();
    if (startsStage)
      loadInput(lane(), lane());
    __syncwarp();
    cudaTriggerProgrammaticLaunchCompletion();
    if (lane() == 0)
      for (int step = call.stages; step < steps; ++step) {
        const int stage = step % call.stages;
        barriers.emptied[stage].wait((step / call.stages - 1) % 2);
        loadWeights(step, stage);
        loadInput(step, stage);
      }
  }

  /// On each warp of a warpgroup for each slab. Leaves the block's sums where the stages were.
  __device__ void multiply(int warp) const {
    const uint64_t firstWeight = fused::describeRows(memory + warp / 4 * slabColumns * rowBytes);
    const uint64_t firstInput = fused::describeRows(memory + width * rowBytes);
    float sums[Rows / 2] = {};
    fused::pin<Rows / 2>(sums);
    int previous = 0;
    for (int step = 0, stage = 0, phase = 0; step < steps; ++step) {
      barriers.filled[stage].wait(phase);
      const int offset = stage * stageBytes() / 16;
      cute::warpgroup_arrive();
#pragma unroll
      for (int slice = 0; slice < stepDepth / 16; ++slice)
        mma(firstWeight + offset + 2 * slice, firstInput + offset + 2 * slice, sums,
            std::make_index_sequence<Rows / 2>());
      cute::warpgroup_commit_batch();
      cute::warpgroup_wait<1>();
      if (step > 0 && lane() == 0)
        barriers.emptied[previous].arrive();
      previous = stage;
      if (++stage == call.stages) {
        stage = 0;
        phase ^= 1;
      }
    }
    cute::warpgroup_wait<0>();
    fused::pin<Rows / 2>(sums);

    cutlass::arch::NamedBarrier::sync(call.slabs * warpgroupThreads, 0);
    // A thread holds two neighbours out of every eight rows, in two columns that are eight apart.
#pragma unroll
    for (int index = 0; index < Rows / 2; ++index)
      *sumAt(index / 4 * 8 + lane() % 4 * 2 + index % 2,
             warp * 16 + lane() / 4 + index % 4 / 2 * 8) = sums[index];
  }

  /// On every thread of the cluster, once all of its blocks have multiplied.
  __device__ void store() const {
    constexpr int lanes = 4;
    const int perRow = width / lanes;
    for (int item = split * blockDim.x + threadIdx.x; item < call.rows * perRow;
         item += call.splits * blockDim.x) {
      const int row = item / perRow;
      const int offset = item % perRow * lanes;
      const int column = firstColumn + offset;
      if (column >= call.columns)
        continue;
      float4 parts[mostSplits] = {};
#pragma unroll
      for (int other = 0; other < mostSplits; ++other)
        if (other < call.splits)
          parts[other] =
              *static_cast<const float4 *>(__cluster_map_shared_rank(sumAt(row, offset), other));
      cutlass::Array<float, lanes> total;
#pragma unroll
      for (int index = 0; index < lanes; ++index) {
        total[index] = 0;
#pragma unroll
        for (const float4 &part : parts)
          total[index] += (&part.x)[index];
        if (call.bias)
          total[index] +=
              static_cast<float>(static_cast<const Element *>(call.bias)[column + index]);
      }
      const auto rounded = cutlass::NumericArrayConverter<Element, float, lanes>()(total);
      *reinterpret_cast<uint2 *>(static_cast<Element *>(call.output) + row * call.outputPitch +
                                 column) = reinterpret_cast<const uint2 &>(rounded);
    }
  }

private:
  using Mma = decltype(cute::GMMA::ss_op_selector<
                       Element, Element, float,
                       cute::Shape<cute::_64, cute::Int<Rows>, cute::Int<stepDepth>>>());

  template <size_t... Index>
  __device__ static void mma(uint64_t weight, uint64_t input, float (&sums)[Rows / 2],
                             std::index_sequence<Index...>) {
    Mma::fma(weight, input, sums[Index]..., cute::GMMA::ScaleOut::One);
  }

  [[nodiscard]] __device__ int stageBytes() const { return stageBytesFor(width, Rows); }

  [[nodiscard]] __device__ float *sumAt(int row, int column) const {
    return reinterpret_cast<float *>(memory) + row * (width + sumPadding) + column;
  }

  __device__ void loadBox(const CUtensorMap &map, int step, int row, int stage, int stageRow,
                          cute::TMA::CacheHintSm90 hint) const {
    cute::SM90_TMA_LOAD_2D::copy(
        &map, reinterpret_cast<uint64_t *>(&barriers.filled[stage]), static_cast<uint64_t>(hint),
        memory + stage * stageBytes() + stageRow * rowBytes, (firstStep + step) * stepDepth, row);
  }

  __device__ void loadWeights(int step, int stage) const {
    barriers.filled[stage].arrive_and_expect_tx(stageBytes());
    // Read once, so it should not push the activations out of the L2 cache.
    loadBox(call.weight, step, firstColumn, stage, 0, cute::TMA::CacheHintSm90::EVICT_FIRST);
  }

  __device__ void loadInput(int step, int stage) const {
    loadBox(call.input, step, 0, stage, width, cute::TMA::CacheHintSm90::EVICT_NORMAL);
  }

  const Parameters &call;
  std::byte *const memory;
  Barriers &barriers;
  const int width;
  const int firstColumn;
  const int split;
  const int firstStep;
  const int steps;
};

template <typename Element, int Rows>
__global__ void __launch_bounds__(threadsFor(mostSlabs), 2)
    thinKernel(const __grid_constant__ Parameters call) {
  extern __shared__ __align__(1024) std::byte memory[];
  static_assert(sizeof(Barriers) <= barrierBytes);
  auto &barriers = *reinterpret_cast<Barriers *>(memory);
  // The shuffle tells the compiler that a warp's threads agree.
  const int warp = __shfl_sync(~0U, static_cast<int>(threadIdx.x / warpLanes), 0);
  const int mathWarps = call.slabs * warpgroupThreads / warpLanes;
  if (warp == 0) {
    static_assert(mostStages == warpLanes);
    barriers.filled[lane()].init(1);
    barriers.emptied[lane()].init(mathWarps);
    cutlass::arch::fence_barrier_init();
    cute::prefetch_tma_descriptor(lane() == 0 ? &call.weight : &call.input);
  }
  __syncthreads();

  const Block<Element, Rows> block(call, memory + barrierBytes, barriers);
  if (warp == mathWarps) {
    block.load();
  } else {
    cudaGridDependencySynchronize();
    cudaTriggerProgrammaticLaunchCompletion();
    block.multiply(warp);
  }
  __syncwarp();
  cute::cluster_sync();
  block.store();
  // The other blocks may still read this one's sums.
  __syncwarp();
  cute::cluster_arrive_relaxed();
  cute::cluster_wait();
}

template <typename Element, size_t... Index>
const void *kernelAt(size_t index, std::index_sequence<Index...>) {
  return std::array{reinterpret_cast<const void *>(thinKernel<Element, rowCapacities[Index]>)...}
      .at(index);
}

} // namespace

const void *kernelFor(plan::DType dtype, size_t capacityIndex) {
  constexpr auto indices = std::make_index_sequence<rowCapacities.size()>();
  return dtype == plan::DType::F16 ? kernelAt<cutlass::half_t>(capacityIndex, indices)
                                   : kernelAt<cutlass::bfloat16_t>(capacityIndex, indices);
}

} // namespace tpo::runtime::cuda::thin
