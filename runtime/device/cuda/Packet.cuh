// What the row kernels share: vector access, and choosing a kernel by type and alignment.
#pragma once

#include "device/cuda/CudaSupport.h"
#include "device/cuda/Queue.h"
#include "support/Arithmetic.h"

#include <array>
#include <concepts>
#include <cuda_bf16.h>
#include <cuda_fp16.h>

namespace tpo::runtime::cuda {

/// A packet's worth of sums.
template <int Lanes>
struct alignas(Lanes == wideLanes ? 16 : 4) Floats {
  __device__ float &operator[](int lane) { return values[lane]; }
  __device__ float operator[](int lane) const { return values[lane]; }

  template <typename Addend>
  __device__ void operator+=(const Addend &addend) {
#pragma unroll
    for (int lane = 0; lane < Lanes; ++lane)
      values[lane] += addend[lane];
  }

  float values[Lanes] = {};
};

template <typename TwoElements>
__device__ uint32_t bitsOf(TwoElements pair) {
  return reinterpret_cast<const uint32_t &>(pair);
}

/// `Lanes` neighbouring elements, moved by one instruction.
template <typename Element, int Lanes>
struct alignas(sizeof(Element) * Lanes) Packet {
  static constexpr int lanes = Lanes;
  using Single = Packet<Element, 1>;

  __device__ float operator[](int lane) const {
    const uint32_t word = words[lane / 2];
    if constexpr (std::is_same_v<Element, __half>)
      return __half2float(__ushort_as_half(word >> lane % 2 * 16));
    else
      return __uint_as_float(lane % 2 == 0 ? word << 16 : word & 0xFFFF0000);
  }

  /// Rounds `valueOf(lane)` into each lane.
  template <std::invocable<int> ValueOf>
  __device__ static Packet from(ValueOf &&valueOf) {
    Packet packet;
#pragma unroll
    for (int lane = 0; lane < Lanes; lane += 2) {
      const float first = valueOf(lane);
      const float2 pair{first, Lanes == 1 ? 0 : valueOf(lane + 1)};
      if constexpr (std::is_same_v<Element, __half>)
        packet.words[lane / 2] = bitsOf(__float22half2_rn(pair));
      else
        packet.words[lane / 2] = bitsOf(__float22bfloat162_rn(pair));
    }
    return packet;
  }

  __device__ static Packet from(const Floats<Lanes> &values) {
    return from([&](int lane) { return values[lane]; });
  }

  __device__ static Packet load(const void *base, int64_t element) {
    const auto *address = static_cast<const uint16_t *>(base) + element;
    if constexpr (Lanes == wideLanes) {
      const uint4 loaded = *reinterpret_cast<const uint4 *>(address);
      return {loaded.x, loaded.y, loaded.z, loaded.w};
    } else {
      return {*address};
    }
  }
  __device__ static Packet load(const Matrix &matrix, int64_t row, int column) {
    return load(matrix.data, row * matrix.pitch + column);
  }

  __device__ void store(void *base, int64_t element) const {
    auto *address = static_cast<uint16_t *>(base) + element;
    if constexpr (Lanes == wideLanes)
      *reinterpret_cast<uint4 *>(address) = {words[0], words[1], words[2], words[3]};
    else
      *address = words[0];
  }
  __device__ void store(const Matrix &matrix, int64_t row, int column) const {
    store(matrix.data, row * matrix.pitch + column);
  }

  /// Held as elements, a packet would be taken apart right after its load, which stalls the thread
  /// before it has issued its other loads.
  std::conditional_t<Lanes == 1, uint16_t, uint32_t> words[(Lanes + 1) / 2];
};

/// Calls `visit` with a value of the packet type to use.
template <typename Visit>
void withPacket(plan::DType dtype, bool wide, Visit &&visit) {
  if (dtype == plan::DType::F16)
    wide ? visit(Packet<__half, wideLanes>{}) : visit(Packet<__half, 1>{});
  else
    wide ? visit(Packet<__nv_bfloat16, wideLanes>{}) : visit(Packet<__nv_bfloat16, 1>{});
}

template <typename Visit>
void withEachPacket(plan::DType dtype, Visit &&visit) {
  for (const bool wide : {false, true})
    withPacket(dtype, wide, visit);
}

/// On a whole block, before it waits for the previous kernel: starts a weight of 16-bit elements on
/// its way to the L2 cache, if there is one.
__device__ inline void prefetchWeight(const void *weight, int64_t count) {
  constexpr int perSector = 16;
  if (weight && blockIdx.x == 0)
    for (int first = threadIdx.x * perSector; first < count; first += blockDim.x * perSector)
      asm volatile("prefetch.global.L2 [%0];" ::"l"(static_cast<const uint16_t *>(weight) + first));
}

/// For a matrix of f32 or i32.
template <typename Element>
__device__ Element *rowOf(const Matrix &matrix, int64_t row) {
  return static_cast<Element *>(matrix.data) + row * matrix.pitch;
}

inline void requireAtMost(int64_t columns, int64_t limit, const char *what) {
  if (columns > limit)
    throw Error(ErrorKind::Unsupported, what, " over ", columns,
                " columns is wider than the CUDA executor's limit of ", limit,
                "; run this plan on the CPU");
}

template <typename Kernel>
void loadKernel(Kernel kernel) {
  cudaFuncAttributes attributes{};
  check(cudaFuncGetAttributes(&attributes, kernel), "load a kernel");
}

/// Every kernel starts with this. From Hopper on, a kernel is launched while the one before it
/// still runs, which hides the launch; it then has to wait here before it touches memory.
__device__ inline void awaitPreviousKernel() {
#if __CUDA_ARCH__ >= 900
  cudaGridDependencySynchronize();
  cudaTriggerProgrammaticLaunchCompletion();
#endif
}

/// Whether the current device runs code for `Kernel` in which `awaitPreviousKernel` waits.
template <auto Kernel>
bool canLaunchEarly() {
  thread_local int knownDevice = -1;
  thread_local cudaFuncAttributes attributes;
  int device = 0;
  check(cudaGetDevice(&device), "query the current device");
  if (device != knownDevice) {
    check(cudaFuncGetAttributes(&attributes, Kernel), "load a kernel");
    knownDevice = device;
  }
  return attributes.ptxVersion >= 90;
}

/// Such a launch, as in a decode step, leaves room for the next GEMM to start beside it.
constexpr int64_t mostBlocksOfSmallLaunch = 128;

enum class Start {
  /// While the kernel before it still runs, where the GPU can.
  Early,
  InTurn,
};

/// `startsEarly` needs a kernel whose `awaitPreviousKernel` waits.
inline cudaError_t launchFunction(const void *kernel, int64_t blocks, int threads,
                                  size_t sharedBytes, Queue queue, const void *parameters,
                                  bool startsEarly) {
  std::array<cudaLaunchAttribute, 2> attributes{};
  unsigned count = 0;
  if (queue.isBesideGemm || blocks <= mostBlocksOfSmallLaunch) {
    // Kernels share an SM only if they split its memory between shared memory and L1 alike.
    attributes[count].id = cudaLaunchAttributePreferredSharedMemoryCarveout;
    attributes[count++].val.sharedMemCarveout = cudaSharedmemCarveoutMaxShared;
  }
  if (!queue.isBesideGemm && startsEarly) {
    attributes[count].id = cudaLaunchAttributeProgrammaticStreamSerialization;
    attributes[count++].val.programmaticStreamSerializationAllowed = 1;
  }
  cudaLaunchConfig_t configuration{};
  configuration.gridDim = static_cast<unsigned>(blocks);
  configuration.blockDim = static_cast<unsigned>(threads);
  configuration.dynamicSmemBytes = sharedBytes;
  configuration.stream = queue.stream;
  configuration.attrs = attributes.data();
  configuration.numAttrs = count;
  void *argument = const_cast<void *>(parameters);
  return cudaLaunchKernelExC(&configuration, kernel, &argument);
}

template <auto Kernel, typename Parameters>
void launchKernel(int64_t blocks, int threads, size_t sharedBytes, Queue queue,
                  const Parameters &parameters, Start start = Start::Early) {
  void (*const function)(Parameters) = Kernel;
  const bool startsEarly = !queue.isBesideGemm && start == Start::Early && canLaunchEarly<Kernel>();
  check(launchFunction(reinterpret_cast<const void *>(function), blocks, threads, sharedBytes,
                       queue, &parameters, startsEarly),
        "launch a kernel");
}

/// Deals whole rows to thread blocks, several where they are short.
struct RowTiling {
  static constexpr int threads = 128;

  RowTiling(int64_t rows, int64_t packetsPerRow)
      : rows(static_cast<int>(rows)), packetsPerRow(static_cast<int>(packetsPerRow)),
        rowsPerBlock(static_cast<int>(std::max<int64_t>(1, 2 * threads / packetsPerRow))) {}

  [[nodiscard]] int64_t blocks() const { return ceilDiv(rows, rowsPerBlock); }

  /// Calls `visit(row, packet)` for this thread's share.
  template <typename Visit>
  __device__ void forEach(Visit &&visit) const {
    const int firstRow = blockIdx.x * rowsPerBlock;
    const int packets = min(rowsPerBlock, rows - firstRow) * packetsPerRow;
    for (int index = threadIdx.x; index < packets; index += threads)
      visit(firstRow + index / packetsPerRow, index % packetsPerRow);
  }

  int rows;
  int packetsPerRow;
  int rowsPerBlock;
};

} // namespace tpo::runtime::cuda
