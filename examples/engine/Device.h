// Stands in for an engine's tensor library: memory and a stream, on the CPU or on a GPU.
#pragma once

#include <bit>
#include <cstdlib>
#include <cstring>
#include <memory>
#include <stdexcept>
#include <tpo/tpo.h>
#include <vector>

#ifdef ENGINE_HAS_CUDA
#include <cuda_runtime_api.h>
#endif

class Device {
public:
  /// Ranks share GPUs if there are too few. `dtype` is TPO_F32 or TPO_BF16.
  Device(tpo_device_t kind, [[maybe_unused]] int rank, tpo_dtype_t dtype)
      : kind(kind), elementBytes(dtype == TPO_F32 ? 4 : 2) {
    if (kind == TPO_DEVICE_CPU)
      return;
#ifdef ENGINE_HAS_CUDA
    int count = 0;
    if (cudaGetDeviceCount(&count) != cudaSuccess || count == 0)
      throw std::runtime_error("there is no GPU with a driver for CUDA 13; run it on the cpu");
    check(cudaSetDevice(rank % count));
    stream = cudaStreamPerThread;
#else
    throw std::runtime_error("this example was built without the CUDA toolkit; run it on the cpu");
#endif
  }

  /// It lasts as long as the device.
  void *allocate(int64_t bytes) {
    constexpr int64_t alignment = 256;
    bytes = ((bytes / alignment) + 1) * alignment;
#ifdef ENGINE_HAS_CUDA
    if (void *data = nullptr; kind == TPO_DEVICE_CUDA) {
      check(cudaMalloc(&data, bytes));
      return memory.emplace_back(data, cudaFree).get();
    }
#endif
    if (!memory.emplace_back(std::aligned_alloc(alignment, bytes), std::free))
      throw std::bad_alloc();
    return memory.back().get();
  }

  // A bf16 is the upper half of an f32. Both wait for the stream.

  void write(void *tensor, const std::vector<float> &values) {
    std::vector<char> bytes(values.size() * elementBytes);
    for (size_t index = 0; index < values.size(); ++index) {
      const uint32_t bits = std::bit_cast<uint32_t>(values[index]) >> droppedBits();
      std::memcpy(&bytes[index * elementBytes], &bits, elementBytes);
    }
    copy(tensor, bytes.data(), bytes.size());
  }

  std::vector<float> read(const void *tensor, int64_t count) {
    std::vector<char> bytes(count * elementBytes);
    copy(bytes.data(), tensor, bytes.size());
    std::vector<float> values(count);
    for (size_t index = 0; index < values.size(); ++index) {
      uint32_t bits = 0;
      std::memcpy(&bits, &bytes[index * elementBytes], elementBytes);
      values[index] = std::bit_cast<float>(bits << droppedBits());
    }
    return values;
  }

  const tpo_device_t kind;
  const int elementBytes;
  tpo_stream_t stream = nullptr;

private:
  [[nodiscard]] int droppedBits() const { return 32 - (8 * elementBytes); }

  void copy(void *destination, const void *source, size_t bytes) const {
#ifdef ENGINE_HAS_CUDA
    if (auto *const queue = static_cast<cudaStream_t>(stream)) {
      check(cudaMemcpyAsync(destination, source, bytes, cudaMemcpyDefault, queue));
      return check(cudaStreamSynchronize(queue));
    }
#endif
    if (bytes > 0)
      std::memcpy(destination, source, bytes);
  }

#ifdef ENGINE_HAS_CUDA
  static void check(cudaError_t status) {
    if (status != cudaSuccess)
      throw std::runtime_error(cudaGetErrorString(status));
  }
#endif

  std::vector<std::shared_ptr<void>> memory;
};
