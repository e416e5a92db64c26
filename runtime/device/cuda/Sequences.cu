// The small kernel that describes a batch's sequences on the device.
#include "device/cuda/Packet.cuh"
#include "device/cuda/Sequences.h"

namespace tpo::runtime::cuda {
namespace {

constexpr int threads = 256;
constexpr int sequencesPerUpload = 255;

struct UploadParameters {
  int32_t starts[sequencesPerUpload + 1];
  int32_t firstPositions[sequencesPerUpload];
  int count;
  int countInBatch;
  int32_t *deviceCount;
  int32_t *deviceStarts;
  int32_t *positions;
};
static_assert(sequencesPerUpload < threads, "the first block copies the starts");

__global__ void uploadKernel(const __grid_constant__ UploadParameters call) {
  awaitPreviousKernel();
  const int index = blockIdx.x * threads + threadIdx.x;
  if (index == 0)
    *call.deviceCount = call.countInBatch;
  if (index <= call.count)
    call.deviceStarts[index] = call.starts[index];
  const int token = call.starts[0] + index;
  if (token >= call.starts[call.count])
    return;
  int low = 0;
  for (int high = call.count; high - low > 1;) {
    const int middle = (low + high) / 2;
    (call.starts[middle] <= token ? low : high) = middle;
  }
  call.positions[token] = token - call.starts[low] + call.firstPositions[low];
}

} // namespace

Sequences::Sequences(int64_t maxTokens)
    : bytes(2 * (maxTokens + 1) * int64_t{sizeof(int32_t)}), memory(allocate(bytes)),
      deviceCount(reinterpret_cast<int32_t *>(memory.get())), deviceStarts(deviceCount + 1),
      devicePositions(deviceStarts + maxTokens + 1) {
  loadKernel(uploadKernel);
}

void Sequences::upload(std::span<const int32_t> sequenceStarts,
                       std::span<const int32_t> firstPositions, cudaStream_t stream) {
  starts = sequenceStarts;
  bounds.reset();
  ++uploads;
  const auto total = static_cast<int>(starts.size()) - 1;
  for (int first = 0; first < total; first += sequencesPerUpload) {
    const int count = std::min(total - first, sequencesPerUpload);
    UploadParameters parameters{
        {}, {}, count, total, deviceCount, deviceStarts + first, devicePositions};
    std::copy_n(&starts[first], count + 1, parameters.starts);
    if (!firstPositions.empty())
      std::copy_n(&firstPositions[first], count, parameters.firstPositions);
    launchKernel<uploadKernel>(ceilDiv(starts[first + count] - starts[first], threads), threads, 0,
                               stream, parameters);
  }
}

} // namespace tpo::runtime::cuda
