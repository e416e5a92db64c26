// Plain tiles on the tensor cores of any GPU. One block adds up each output element, in the order
// of its depth, so a row's result depends on no other row.
#include "kernels/experts/cuda/GroupedGemm.h"

#include "device/cuda/Packet.cuh"

#include <mma.h>

namespace tpo::runtime::cuda {
namespace {

namespace wmma = nvcuda::wmma;

constexpr int sortWarps = 16;

constexpr int tileSize = 128;
constexpr int tileDepth = 32;
constexpr int tileWarps = 8;
constexpr int tileThreads = tileWarps * warpLanes;
constexpr int blocksPerSm = 2;
constexpr int fragmentSize = 16;
/// A warp's share of the tile, in fragments.
constexpr int warpRows = 4;
constexpr int warpColumns = 2;
constexpr int loadsPerThread = tileSize * tileDepth / wideLanes / tileThreads;

__host__ __device__ int tilesOf(int size) { return (size + tileSize - 1) / tileSize; }

struct SortParameters {
  Matrix routing;
  SlotGroups groups;
};

/// Each block lists one expert's slots. Each warp takes a stretch of the routing, first to count.
__global__ void __launch_bounds__(sortWarps *warpLanes)
    sortKernel(const __grid_constant__ SortParameters call) {
  awaitPreviousKernel();
  __shared__ int earlierCounts[sortWarps];
  __shared__ int ownCounts[sortWarps];
  const SlotGroups &groups = call.groups;
  const int warp = threadIdx.x / warpLanes;
  const int lane = threadIdx.x % warpLanes;
  const int own = groups.firstExpert + blockIdx.x;
  const int all = groups.tokens * groups.slots;
  const int stretch = (all + sortWarps - 1) / sortWarps;
  const int begin = warp * stretch;
  const int end = min(all, begin + stretch);
  const auto expertOf = [&](int slot) {
    return slot < end ? rowOf<int32_t>(call.routing, slot / groups.slots)[slot % groups.slots] : -1;
  };

  int earlier = 0;
  int count = 0;
#pragma unroll 4
  for (int slot = begin + lane; slot < end; slot += warpLanes) {
    const int expert = expertOf(slot);
    earlier += expert >= groups.firstExpert && expert < own;
    count += expert == own;
  }
  earlier = __reduce_add_sync(~0U, earlier);
  count = __reduce_add_sync(~0U, count);
  if (lane == 0) {
    earlierCounts[warp] = earlier;
    ownCounts[warp] = count;
  }
  __syncthreads();

  int next = 0;
  for (int other = 0; other < sortWarps; ++other)
    next += earlierCounts[other] + (other < warp ? ownCounts[other] : 0);
  if (threadIdx.x == 0)
    groups.starts[blockIdx.x] = next;
  if (blockIdx.x + 1 == gridDim.x && threadIdx.x + 1 == blockDim.x)
    groups.starts[gridDim.x] = next + count;
  for (int first = begin; first < end; first += warpLanes) {
    const bool isOwn = expertOf(first + lane) == own;
    const unsigned found = __ballot_sync(~0U, isOwn);
    if (isOwn)
      groups.order[next + __popc(found & ((1U << lane) - 1))] = first + lane;
    next += __popc(found);
  }
}

/// The row of the slot at `place` in the order, or null from `end` on.
__device__ uint16_t *rowAt(const SlotRows &rows, const SlotGroups &groups, int place, int end) {
  if (place >= end)
    return nullptr;
  const int slot = groups.order[place];
  return rows.data + slot / groups.slots * rows.tokenPitch + slot % groups.slots * rows.slotPitch;
}

/// Eight elements, with zeros for a null row and beyond its end.
__device__ uint4 loadEight(const uint16_t *row, int column, int columns, bool isWide) {
  if (row == nullptr || column >= columns)
    return {};
  if (isWide)
    return *reinterpret_cast<const uint4 *>(row + column);
  const auto pairAt = [&](int first) -> uint32_t {
    return (first < columns ? row[first] : 0U) |
           (first + 1 < columns ? uint32_t{row[first + 1]} << 16 : 0U);
  };
  return {pairAt(column), pairAt(column + 2), pairAt(column + 4), pairAt(column + 6)};
}

/// One factor's elements for one step of the depth, which lie in shared memory as in its buffer.
template <bool IsRowDepth>
struct Panel {
  static constexpr int columns = IsRowDepth ? tileSize : tileDepth;
  /// The padding spreads a fragment's rows over the banks.
  static constexpr int pitch = columns + wideLanes;
  static constexpr int size = (IsRowDepth ? tileDepth : tileSize) * pitch;

  /// Where a thread's loads lie.
  __device__ static int row(int load) {
    return (threadIdx.x + load * tileThreads) / (columns / wideLanes);
  }
  __device__ static int column() { return threadIdx.x % (columns / wideLanes) * wideLanes; }
  __device__ static int offset(int outer, int depth) {
    return IsRowDepth ? depth * pitch + outer : outer * pitch + depth;
  }
};

/// `loadLeft(load, firstDepth)` and `loadRight` give a thread's elements of a panel, and
/// `store(row, column, sums)` takes eight neighbouring sums of the tile.
template <typename Element, bool IsLeftRowDepth, bool IsRightRowDepth, typename LoadLeft,
          typename LoadRight, typename Store>
__device__ void multiplyTile(int depth, LoadLeft loadLeft, LoadRight loadRight, Store store) {
  using Left = Panel<IsLeftRowDepth>;
  using Right = Panel<IsRightRowDepth>;
  using LeftOrder = std::conditional_t<IsLeftRowDepth, wmma::col_major, wmma::row_major>;
  using RightOrder = std::conditional_t<IsRightRowDepth, wmma::row_major, wmma::col_major>;
  constexpr int size = fragmentSize;
  __shared__ alignas(32) uint16_t left[Left::size];
  __shared__ alignas(32) uint16_t right[Right::size];
  __shared__ alignas(32) float finished[tileWarps][size * size];

  const int warp = threadIdx.x / warpLanes;
  constexpr int warpsAcross = tileSize / (warpColumns * size);
  const int firstRow = warp / warpsAcross * warpRows * size;
  const int firstColumn = warp % warpsAcross * warpColumns * size;
  wmma::fragment<wmma::accumulator, size, size, size, float> sums[warpRows][warpColumns];
#pragma unroll
  for (int index = 0; index < warpRows * warpColumns; ++index)
    wmma::fill_fragment(sums[index / warpColumns][index % warpColumns], 0.0F);

  // The next panels wait in registers while these are multiplied.
  uint4 nextLeft[loadsPerThread];
  uint4 nextRight[loadsPerThread];
  for (int firstDepth = -tileDepth; firstDepth < depth; firstDepth += tileDepth) {
    const bool hasNext = firstDepth + tileDepth < depth;
#pragma unroll
    for (int load = 0; load < loadsPerThread; ++load)
      if (hasNext) {
        nextLeft[load] = loadLeft(load, firstDepth + tileDepth);
        nextRight[load] = loadRight(load, firstDepth + tileDepth);
      }
#pragma unroll
    for (int step = 0; step < tileDepth; step += size) {
      if (firstDepth < 0)
        break;
      wmma::fragment<wmma::matrix_b, size, size, size, Element, RightOrder> columns[warpColumns];
#pragma unroll
      for (int column = 0; column < warpColumns; ++column)
        wmma::load_matrix_sync(columns[column],
                               reinterpret_cast<const Element *>(right) +
                                   Right::offset(firstColumn + column * size, step),
                               Right::pitch);
#pragma unroll
      for (int row = 0; row < warpRows; ++row) {
        wmma::fragment<wmma::matrix_a, size, size, size, Element, LeftOrder> rows;
        wmma::load_matrix_sync(rows,
                               reinterpret_cast<const Element *>(left) +
                                   Left::offset(firstRow + row * size, step),
                               Left::pitch);
#pragma unroll
        for (int column = 0; column < warpColumns; ++column)
          wmma::mma_sync(sums[row][column], rows, columns[column], sums[row][column]);
      }
    }
    __syncthreads();
#pragma unroll
    for (int load = 0; load < loadsPerThread; ++load)
      if (hasNext) {
        *reinterpret_cast<uint4 *>(left + Left::row(load) * Left::pitch + Left::column()) =
            nextLeft[load];
        *reinterpret_cast<uint4 *>(right + Right::row(load) * Right::pitch + Right::column()) =
            nextRight[load];
      }
    __syncthreads();
  }

  const int lane = threadIdx.x % warpLanes;
#pragma unroll
  for (int index = 0; index < warpRows * warpColumns; ++index) {
    const int row = index / warpColumns;
    const int column = index % warpColumns;
    wmma::store_matrix_sync(finished[warp], sums[row][column], size, wmma::mem_row_major);
    __syncwarp();
    store(firstRow + row * size + lane / 2, firstColumn + column * size + lane % 2 * wideLanes,
          finished[warp] + lane * wideLanes);
    __syncwarp();
  }
}

struct ProductParameters {
  SlotGroups groups;
  SlotRows input;
  const uint16_t *weight;
  bool isWeightWide;
  const uint16_t *bias;
  SlotRows output;
};

template <typename Element>
__device__ void storeSums(const ProductParameters &call, int expert, uint16_t *row, int column,
                          const float *sums) {
  using Single = Packet<Element, 1>;
  const int columns = call.output.columns;
  if (row == nullptr || column >= columns)
    return;
  if (call.output.isWide && call.bias == nullptr) {
    Packet<Element, wideLanes>::from([&](int lane) { return sums[lane]; }).store(row, column);
    return;
  }
#pragma unroll 1
  for (int lane = 0; lane < wideLanes && column + lane < columns; ++lane) {
    const float bias =
        call.bias ? Single::load(call.bias, int64_t{expert} * columns + column + lane)[0] : 0;
    Single::from([&](int) { return sums[lane] + bias; }).store(row, column + lane);
  }
}

/// The blocks take the tiles of all experts in turns.
template <typename Element, bool Transposes>
__global__ void __launch_bounds__(tileThreads, blocksPerSm)
    productKernel(const __grid_constant__ ProductParameters call) {
  awaitPreviousKernel();
  using Left = Panel<false>;
  using Right = Panel<Transposes>;
  const SlotGroups &groups = call.groups;
  const int depth = call.input.columns;
  const int columns = call.output.columns;
  int tile = blockIdx.x;
  for (int expert = 0; expert < groups.experts; ++expert) {
    const int begin = groups.starts[expert];
    const int end = groups.starts[expert + 1];
    const int rowTiles = tilesOf(end - begin);
    const int tiles = rowTiles * tilesOf(columns);
    const uint16_t *const matrix = call.weight + int64_t{expert} * depth * columns;
    for (; tile < tiles; tile += gridDim.x) {
      const int firstPlace = begin + tile % rowTiles * tileSize;
      const int firstColumn = tile / rowTiles * tileSize;
      const uint16_t *inputs[loadsPerThread];
#pragma unroll
      for (int load = 0; load < loadsPerThread; ++load)
        inputs[load] = rowAt(call.input, groups, firstPlace + Left::row(load), end);
      multiplyTile<Element, false, Transposes>(
          depth,
          [&](int load, int firstDepth) {
            return loadEight(inputs[load], firstDepth + Left::column(), depth, call.input.isWide);
          },
          [&](int load, int firstDepth) {
            const int row = (Transposes ? firstDepth : firstColumn) + Right::row(load);
            const int width = Transposes ? columns : depth;
            return loadEight(row < (Transposes ? depth : columns) ? matrix + int64_t{row} * width
                                                                  : nullptr,
                             (Transposes ? firstColumn : firstDepth) + Right::column(), width,
                             call.isWeightWide);
          },
          [&](int row, int column, const float *sums) {
            storeSums<Element>(call, expert, rowAt(call.output, groups, firstPlace + row, end),
                               firstColumn + column, sums);
          });
    }
    tile -= tiles;
  }
}

struct GradientParameters {
  SlotGroups groups;
  SlotRows outputGrad;
  SlotRows input;
  float *gradient;
};

/// Each block has one tile of one expert's gradient.
template <typename Element>
__global__ void __launch_bounds__(tileThreads, blocksPerSm)
    gradientKernel(const __grid_constant__ GradientParameters call) {
  awaitPreviousKernel();
  using Both = Panel<true>;
  const SlotGroups &groups = call.groups;
  const int rows = call.outputGrad.columns;
  const int columns = call.input.columns;
  const int firstColumn = blockIdx.x % tilesOf(columns) * tileSize;
  const int firstRow = blockIdx.x / tilesOf(columns) % tilesOf(rows) * tileSize;
  const int expert = blockIdx.x / tilesOf(columns) / tilesOf(rows);
  const int begin = groups.starts[expert];
  const int end = groups.starts[expert + 1];
  if (begin == end)
    return;
  const auto loadFrom = [&](const SlotRows &from, int first, int load, int firstDepth) {
    return loadEight(rowAt(from, groups, begin + firstDepth + Both::row(load), end),
                     first + Both::column(), from.columns, from.isWide);
  };
  // The other factor is 0 beyond the last slot, and the other columns are not stored.
  const uint4 ones{Packet<Element, 1>::from([](int) { return 1.0F; }).words[0]};
  multiplyTile<Element, true, true>(
      end - begin,
      [&](int load, int firstDepth) {
        return loadFrom(call.outputGrad, firstRow, load, firstDepth);
      },
      [&](int load, int firstDepth) {
        return call.input.data ? loadFrom(call.input, firstColumn, load, firstDepth) : ones;
      },
      [&](int row, int column, const float *sums) {
        row += firstRow;
        column += firstColumn;
        float *const sum = call.gradient + (int64_t{expert} * rows + row) * columns + column;
#pragma unroll 1
        for (int lane = 0; lane < wideLanes && row < rows && column + lane < columns; ++lane)
          sum[lane] += sums[lane];
      });
}

template <typename Visit>
void withElement(plan::DType dtype, Visit &&visit) {
  dtype == plan::DType::F16 ? visit(__half()) : visit(__nv_bfloat16());
}

} // namespace

GroupedGemms::GroupedGemms(plan::DType dtype)
    : dtype(dtype),
      residentBlocks(blocksPerSm * currentDeviceAttribute(cudaDevAttrMultiProcessorCount)) {
  loadKernel(sortKernel);
  withElement(dtype, []<typename Element>(Element) {
    loadKernel(productKernel<Element, false>);
    loadKernel(productKernel<Element, true>);
    loadKernel(gradientKernel<Element>);
  });
}

void GroupedGemms::sort(const Matrix &routing, const SlotGroups &groups, Queue queue) const {
  launchKernel<sortKernel>(groups.experts, sortWarps * warpLanes, 0, queue,
                           SortParameters{routing, groups});
}

void GroupedGemms::multiply(const SlotGroups &groups, const SlotRows &input, const void *weight,
                            const void *bias, bool transposes, const SlotRows &output,
                            Queue queue) const {
  const ProductParameters call{groups,
                               input,
                               static_cast<const uint16_t *>(weight),
                               isWide(weight) &&
                                   (transposes ? output.columns : input.columns) % wideLanes == 0,
                               static_cast<const uint16_t *>(bias),
                               output};
  const int slots = groups.tokens * groups.slots;
  const int64_t mostRowTiles = slots / tileSize + std::min(slots, groups.experts);
  const int64_t blocks = std::min(residentBlocks, mostRowTiles * tilesOf(output.columns));
  withElement(dtype, [&]<typename Element>(Element) {
    if (transposes)
      launchKernel<productKernel<Element, true>>(blocks, tileThreads, 0, queue, call);
    else
      launchKernel<productKernel<Element, false>>(blocks, tileThreads, 0, queue, call);
  });
}

void GroupedGemms::addProduct(const SlotGroups &groups, const SlotRows &outputGrad,
                              const SlotRows &input, float *gradient, Queue queue) const {
  const int64_t blocks =
      int64_t{groups.experts} * tilesOf(outputGrad.columns) * tilesOf(input.columns);
  withElement(dtype, [&]<typename Element>(Element) {
    launchKernel<gradientKernel<Element>>(blocks, tileThreads, 0, queue,
                                          GradientParameters{groups, outputGrad, input, gradient});
  });
}

} // namespace tpo::runtime::cuda
