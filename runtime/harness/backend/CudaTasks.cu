#include "harness/backend/CudaTasks.h"

namespace tpo::harness {
namespace {

constexpr int threadsPerBlock = 128;
constexpr int64_t maxBlocks = int64_t{1} << 16;

template <typename Body>
__global__ void forEachKernel(int64_t count, Body body) {
  const int64_t stride = int64_t{gridDim.x} * blockDim.x;
  for (int64_t index = (int64_t{blockIdx.x} * blockDim.x) + threadIdx.x; index < count;
       index += stride)
    body(index);
}

template <typename Body>
cudaError_t launch(int64_t count, Body body, cudaStream_t stream) {
  const int64_t blocks = std::min((count + threadsPerBlock - 1) / threadsPerBlock, maxBlocks);
  void *arguments[] = {&count, &body};
  return cudaLaunchKernel(forEachKernel<Body>, dim3(static_cast<unsigned>(blocks)),
                          dim3(threadsPerBlock), arguments, 0, stream);
}

} // namespace

cudaError_t launchTask(int64_t count, const Task &task, cudaStream_t stream) {
  if (count == 0)
    return cudaSuccess;
  return std::visit([&](const auto &body) { return launch(count, body, stream); }, task);
}

} // namespace tpo::harness
