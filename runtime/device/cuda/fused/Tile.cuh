// One warp's 16 rows of a tile: the wgmma loop, the epilogues and the stores.
#pragma once

#include "device/cuda/fused/Ring.cuh"
#include "plan/Enums.h"

#include <cute/arch/copy_sm90.hpp>
#include <cute/atom/mma_atom.hpp>
#include <cutlass/numeric_conversion.h>

namespace tpo::runtime::cuda::fused {

/// For wgmma: rows under the 128-byte swizzle. Transposed, a row is one depth of 64 columns, and
/// the next 64 columns come `stepDepth` rows on.
__device__ inline uint64_t describeRows(const std::byte *rows, bool isTransposed = false) {
  cute::GmmaDescriptor descriptor;
  descriptor.bitfield.start_address_ = cute::cast_smem_ptr_to_uint(rows) >> 4U;
  descriptor.bitfield.leading_byte_offset_ = isTransposed ? stepDepth * rowBytes / 16 : 1;
  descriptor.bitfield.stride_byte_offset_ = 8 * rowBytes / 16;
  descriptor.bitfield.layout_type_ = static_cast<uint8_t>(cute::GMMA::LayoutType::B128);
  return descriptor;
}

/// Keeps the compiler from moving any use of wgmma's sums past this point.
template <int Count>
__device__ void pin(float *sums) {
#pragma unroll
  for (int index = 0; index < Count; ++index)
    cute::warpgroup_fence_operand(sums[index]);
}

/// What a math warp keeps from tile to tile.
template <typename Ring>
struct MathWarp {
  Ring &shared;
  const int index;
  Cursor<Ring::stages> cursor;
  int slot = 0;
  /// Here, so that tiles of different widths take the same registers.
  float sums[Ring::width / 2];
};

/// A thread holds two neighbours out of every eight columns, in two rows that are eight apart.
template <typename Element, int Width, typename Ring>
class Tile {
public:
  __device__ explicit Tile(MathWarp<Ring> &warp)
      : warp(warp), shared(warp.shared), sums(warp.sums) {}

  /// Calls `meanwhile` once, when the previous tile's stores have landed and waiting for them costs
  /// nothing.
  template <bool IsTransposed = false, typename Meanwhile>
  __device__ __forceinline__ void multiply(int depthSteps, Meanwhile meanwhile) {
    const uint64_t firstInput =
        describeRows(shared.stage[0].input + warp.index / 4 * 64 * rowBytes);
    const uint64_t firstWeight = describeRows(shared.stage[0].weight, IsTransposed);
    // In units of 16 bytes, for 16 of the depth.
    constexpr int weightSlice = IsTransposed ? rowBytes : 2;
    const int quietStep = min(announcingStep, depthSteps - 1);
    auto &cursor = warp.cursor;
    int previous = 0;
    pin<sumCount>(sums);
    for (int step = 0; step < depthSteps; ++step, cursor.advance()) {
      shared.filled[cursor.index].wait(cursor.phase);
      const int offset = cursor.index * (Ring::stageBytes / 16);
      cute::warpgroup_arrive();
#pragma unroll
      for (int slice = 0; slice < stepDepth / 16; ++slice)
        mma<IsTransposed>(firstInput + offset + 2 * slice,
                          firstWeight + offset + weightSlice * slice, step > 0 || slice > 0,
                          std::make_index_sequence<mmaWidth / 2>());
      cute::warpgroup_commit_batch();
      cute::warpgroup_wait<1>();
      if (step > 0)
        release(previous);
      previous = cursor.index;
      if (step == quietStep)
        meanwhile();
    }
    cute::warpgroup_wait<0>();
    pin<sumCount>(sums);
    release(previous);
  }

  /// To `Columns` of the tile's columns, from `First` on. `bias` has `columns` elements.
  template <int Columns = Width, int First = 0>
  __device__ void addBias(const void *bias, int firstColumn, int columns) {
#pragma unroll
    for (int index = 0; index < Columns / 2; index += 4)
      if (const int column = firstColumn + 2 * index + lane() % 4 * 2; column < columns)
#pragma unroll
        for (int element = 0; element < 4; ++element)
          sums[First / 2 + index + element] +=
              static_cast<float>(static_cast<const Element *>(bias)[column + element % 2]);
  }

  __device__ void scale(float factor) {
#pragma unroll
    for (int index = 0; index < sumCount; ++index)
      sums[index] *= factor;
  }

  /// Turns the left half of the tile into function(left) * right.
  __device__ void activate(plan::Activation function) {
    constexpr float rootHalf = 0.70710678F;
    if (function == plan::Activation::Silu)
      gate([](float x) { return timesSigmoid(x, x); });
    else if (function == plan::Activation::GeluTanh) // (1 + tanh(u)) / 2 = sigmoid(2 u)
      gate([](float x) { return timesSigmoid(x, rootEightOverPi * x * (1 + cubic * x * x)); });
    else if (function == plan::Activation::Gelu)
      gate([](float x) { return 0.5F * x * (1 + erff(x * rootHalf)); });
    else // Not fmaxf, which would turn NaN into 0.
      gate([](float x) { return x < 0 ? 0.0F : x; });
  }

  /// A thread's elements of one chunk of a matrix, in pairs.
  struct Chunk {
    uint32_t words[chunkColumns / 4];
  };

  /// Of the `rows` x `columns` at `corner`, and zeros beyond them.
  __device__ static Chunk loadChunk(const Element *corner, int64_t pitch, int rows, int columns) {
    Chunk chunk{};
#pragma unroll
    for (int index = 0; index < chunkColumns / 4; ++index) {
      const int row = lane() / 4 + index % 2 * 8;
      const int column = index / 2 * 8 + lane() % 4 * 2;
      if (row < rows && column < columns)
        chunk.words[index] = *reinterpret_cast<const uint32_t *>(corner + row * pitch + column);
    }
    return chunk;
  }

  /// The chunk from column `First` on is the gradient of function(gate) * multiplier, for silu or
  /// gelu_tanh. Turns it into the gate's, calls `between`, and then turns it into the multiplier's.
  template <int First, typename Between>
  __device__ __forceinline__ void differentiate(plan::Activation function, const Chunk &gate,
                                                const Chunk &multiplier, Between between) {
    const bool isSilu = function == plan::Activation::Silu;
    const float linear = isSilu ? 1 : rootEightOverPi;
    const float cube = isSilu ? 0 : rootEightOverPi * cubic;
    float multiplierGrads[chunkColumns / 2];
#pragma unroll
    for (int index = 0; index < chunkColumns / 2; ++index) {
      const auto elementOf = [&](const Chunk &chunk) {
        return static_cast<float>(
            Element::bitcast(static_cast<uint16_t>(chunk.words[index / 2] >> index % 2 * 16)));
      };
      float &grad = sums[First / 2 + index];
      const float x = elementOf(gate);
      const float curve = cube * x * x;
      const float sigmoid = timesSigmoid(1, x * (linear + curve));
      const float slope = sigmoid + x * sigmoid * (1 - sigmoid) * (linear + 3 * curve);
      multiplierGrads[index] = grad * x * sigmoid;
      grad *= elementOf(multiplier) * slope;
    }
    between();
#pragma unroll
    for (int index = 0; index < chunkColumns / 2; ++index)
      sums[First / 2 + index] = multiplierGrads[index];
  }

  /// Tells the compiler that the next tile does not need the sums, so that an epilogue before this
  /// may use the registers of those that it has stored.
  __device__ void clear() {
#pragma unroll
    for (float &sum : sums)
      sum = 0;
  }

  /// Sends `Columns` columns, from `First` on, out through shared memory.
  template <int Columns, int First = 0>
  __device__ __forceinline__ void store(const CUtensorMap &output, int row, int firstColumn) {
    constexpr int chunks = Columns / chunkColumns;
    constexpr int slots = Ring::slots;
    // A tile that fits goes out behind one fence. A wider one goes round the slots.
    constexpr int batch = slots == Ring::chunks ? chunks : 1;
    int &slot = warp.slot;
#pragma unroll
    for (int chunk = 0; chunk < chunks; chunk += batch) {
      if (lane() == 0)
        cute::tma_store_wait<slots / batch - 1>();
      __syncwarp();
#pragma unroll
      for (int index = 0; index < batch; ++index)
        stage(First / chunkColumns + chunk + index, shared.staging[warp.index][slot + index]);
      cute::tma_store_fence();
      __syncwarp();
      if (lane() == 0) {
#pragma unroll
        for (int index = 0; index < batch; ++index)
          cute::SM90_TMA_STORE_2D::copy(&output, shared.staging[warp.index][slot + index],
                                        firstColumn + (chunk + index) * chunkColumns, row);
        cute::tma_store_arrive();
      }
      slot = slot + batch == slots ? 0 : slot + batch;
    }
    __syncwarp();
  }

  /// Stores only `rows` x `columns` of them, straight from registers. `pitch` is in elements.
  template <int Columns, int First>
  __device__ __forceinline__ void storeCorner(Element *corner, int64_t pitch, int rows,
                                              int columns) const {
#pragma unroll
    for (int index = 0; index < Columns / 2; index += 2) {
      const int row = lane() / 4 + index % 4 * 4;
      const int column = index / 4 * 8 + lane() % 4 * 2;
      if (row < rows && column < columns)
        *reinterpret_cast<uint32_t *>(corner + row * pitch + column) = pack(First / 2 + index);
    }
    __threadfence();
    __syncwarp();
  }

private:
  /// An instruction's operands must fit in the registers that the kernel is launched with.
  static constexpr int mmaWidth = Width > 192 ? Width / 2 : Width;
  template <bool IsTransposed>
  using Instruction = decltype(cute::GMMA::ss_op_selector<
                               Element, Element, float,
                               cute::Shape<cute::_64, cute::Int<mmaWidth>, cute::Int<stepDepth>>,
                               cute::GMMA::Major::K,
                               IsTransposed ? cute::GMMA::Major::MN : cute::GMMA::Major::K>());
  static constexpr int sumCount = Width / 2;
  static constexpr float rootEightOverPi = 1.59576912F;
  static constexpr float cubic = 0.044715F;

  /// x * sigmoid(y)
  __device__ static float timesSigmoid(float x, float y) { return __fdividef(x, 1 + __expf(-y)); }

  template <typename Function>
  __device__ void gate(Function function) {
#pragma unroll
    for (int index = 0; index < sumCount / 2; ++index)
      sums[index] = function(sums[index]) * sums[index + sumCount / 2];
  }

  template <bool IsTransposed, size_t... Index>
  __device__ void mma(uint64_t input, uint64_t weight, bool accumulate,
                      std::index_sequence<Index...>) {
    using Mma = Instruction<IsTransposed>;
    const auto scale = accumulate ? cute::GMMA::ScaleOut::One : cute::GMMA::ScaleOut::Zero;
    Mma::fma(input, weight, sums[Index]..., scale);
    if constexpr (mmaWidth < Width)
      Mma::fma(input, weight + mmaWidth * rowBytes / 16, sums[mmaWidth / 2 + Index]..., scale);
  }

  /// Both blocks fill a stage, so both hear that it is free.
  __device__ void release(int stage) { shared.emptied[stage].arrive(lane(), lane() < 2); }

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

  MathWarp<Ring> &warp;
  Ring &shared;
  float (&sums)[Ring::width / 2];
};

} // namespace tpo::runtime::cuda::fused
