#pragma once

#include <cstdint>
#include <cuda_runtime_api.h>

namespace tpo::bench {

/// Reads memory as fast as the GPU can, and does nothing with it. `bytes` is a multiple of 16.
void launchReadAll(void *data, int64_t bytes, cudaStream_t stream);

} // namespace tpo::bench
