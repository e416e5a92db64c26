#include "device/cuda/CudaSupport.h"
#include "device/cuda/Guards.h"

#include <algorithm>

namespace tpo::runtime::cuda {
namespace {

constexpr int threads = 256;
constexpr int paddingBlocks = 128;
constexpr int resultsPerSeal = 32;

/// Sets `count` bytes, with the whole grid.
__device__ void fill(unsigned char *data, size_t count, unsigned char byte) {
  const size_t first = blockIdx.x * threads + threadIdx.x;
  const size_t stride = gridDim.x * threads;
  const size_t head = min(count, -reinterpret_cast<uintptr_t>(data) % sizeof(uint4));
  const size_t packets = (count - head) / sizeof(uint4);
  const unsigned word = byte * 0x01010101U;
  for (size_t index = first; index < packets; index += stride)
    reinterpret_cast<uint4 *>(data + head)[index] = {word, word, word, word};
  if (first < head)
    data[first] = byte;
  if (const size_t index = head + packets * sizeof(uint4) + first; index < count)
    data[index] = byte;
}

__global__ void resetKernel(uint32_t *counters, size_t count, uint32_t value) {
  for (size_t index = threadIdx.x; index < count; index += threads)
    counters[index] = value;
}

__global__ void wordCopyKernel(uint32_t *destination, const uint32_t *source, size_t count) {
  for (size_t index = threadIdx.x; index < count; index += threads)
    destination[index] = source[index];
}

__global__ void paddingKernel(unsigned char *data, size_t rowBytes, int64_t firstToken,
                              int64_t rows, const uint32_t *tokens) {
  const int64_t kept = min(max(int64_t{*tokens} - firstToken, int64_t{0}), rows);
  fill(data + kept * rowBytes, (rows - kept) * rowBytes, 0);
}

struct SealParameters {
  Seal seal;
  bool isLast;
  int count;
  unsigned char *data[resultsPerSeal];
  size_t bytes[resultsPerSeal];
};

/// One block, so that one reading decides for a whole result.
__global__ void sealKernel(const __grid_constant__ SealParameters call) {
  const volatile uint32_t *isBroken = call.seal.isBroken;
  if (threadIdx.x == warpSize && call.isLast) {
    ++*call.seal.callsEnded;
    *call.seal.mark = 0;
  }
  if (__syncthreads_or(threadIdx.x == 0 && *isBroken != 0))
    for (int result = 0; result < call.count; ++result)
      fill(call.data[result], call.bytes[result], nanByte);
}

/// Unlike `<<<>>>`, this reports no error but the launch's own.
template <typename... Parameters, typename... Arguments>
void launch(void (*kernel)(Parameters...), int blocks, cudaStream_t stream,
            const Arguments &...arguments) {
  cudaLaunchConfig_t configuration{};
  configuration.gridDim = blocks;
  configuration.blockDim = threads;
  configuration.stream = stream;
  check(cudaLaunchKernelEx(&configuration, kernel, arguments...), "launch a kernel");
}

} // namespace

void launchCounterReset(std::span<uint32_t> counters, uint32_t value, cudaStream_t stream) {
  launch(resetKernel, 1, stream, counters.data(), counters.size(), value);
}

void launchWordCopy(uint32_t *destination, const uint32_t *source, size_t count,
                    cudaStream_t stream) {
  launch(wordCopyKernel, 1, stream, destination, source, count);
}

void launchPaddingClear(std::span<std::byte> data, plan::Range rows, const uint32_t *tokens,
                        cudaStream_t stream) {
  if (!data.empty())
    launch(paddingKernel, paddingBlocks, stream, reinterpret_cast<unsigned char *>(data.data()),
           data.size() / rows.count, rows.begin, rows.count, tokens);
}

void launchSeal(std::span<const std::span<std::byte>> results, const Seal &seal,
                cudaStream_t stream) {
  do {
    const size_t count = std::min<size_t>(results.size(), resultsPerSeal);
    SealParameters parameters{seal, count == results.size(), static_cast<int>(count), {}, {}};
    for (size_t index = 0; index < count; ++index) {
      parameters.data[index] = reinterpret_cast<unsigned char *>(results[index].data());
      parameters.bytes[index] = results[index].size();
    }
    launch(sealKernel, 1, stream, parameters);
    results = results.subspan(count);
  } while (!results.empty());
}

void loadGuardKernels() {
  cudaFuncAttributes attributes{};
  check(cudaFuncGetAttributes(&attributes, resetKernel), "load a kernel");
  check(cudaFuncGetAttributes(&attributes, paddingKernel), "load a kernel");
  check(cudaFuncGetAttributes(&attributes, sealKernel), "load a kernel");
}

} // namespace tpo::runtime::cuda
