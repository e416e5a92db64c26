#include "bench/ReadAll.h"

namespace tpo::bench {
namespace {

constexpr int threads = 512;
constexpr int loadsPerThread = 4;

__global__ void readKernel(uint4 *data, int64_t count) {
  const int64_t first = int64_t{blockIdx.x} * threads * loadsPerThread + threadIdx.x;
  unsigned digest = 0;
#pragma unroll
  for (int load = 0; load < loadsPerThread; ++load) {
    const uint4 words = __ldcs(data + min(first + load * threads, count - 1));
    digest ^= words.x ^ words.y ^ words.z ^ words.w;
  }
  // The compiler would drop loads that can have no effect.
  if (digest == 1)
    data->x = digest;
}

} // namespace

void launchReadAll(void *data, int64_t bytes, cudaStream_t stream) {
  const int64_t count = bytes / int64_t{sizeof(uint4)};
  const auto blocks = static_cast<unsigned>((count - 1) / (threads * loadsPerThread) + 1);
  readKernel<<<blocks, threads, 0, stream>>>(static_cast<uint4 *>(data), count);
}

} // namespace tpo::bench
