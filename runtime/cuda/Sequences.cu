// The small kernels that describe a batch's sequences on the device.
#include "cuda/Packet.cuh"
#include "cuda/RowKernels.h"

namespace tpo::runtime::cuda {
namespace {

constexpr int threads = 256;
constexpr int sequencesPerUpload = 255;

struct UploadParameters {
  int32_t starts[sequencesPerUpload + 1];
  int count;
  int32_t *deviceStarts;
  int32_t *positions;
};
static_assert(sequencesPerUpload < threads, "the first block copies the starts");

__global__ void uploadKernel(const __grid_constant__ UploadParameters call) {
  awaitPreviousKernel();
  const int index = blockIdx.x * threads + threadIdx.x;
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
  call.positions[token] = token - call.starts[low];
}

struct RaggedParameters {
  const int32_t *starts;
  int count;
  int capacity;
  int32_t *lengths;
  int64_t *offsets[4];
  int64_t pitches[4];
};

__global__ void raggedKernel(const __grid_constant__ RaggedParameters call) {
  awaitPreviousKernel();
  const int index = blockIdx.x * threads + threadIdx.x;
  if (index > call.capacity)
    return;
  const int32_t start = call.starts[min(index, call.count)];
  for (int operand = 0; operand < 4; ++operand)
    call.offsets[operand][index] = start * call.pitches[operand];
  if (index < call.capacity)
    call.lengths[index] = call.starts[min(index + 1, call.count)] - start;
}

} // namespace

void launchSequenceUpload(std::span<const int32_t> starts, int32_t *deviceStarts,
                          int32_t *positions, Queue queue) {
  for (size_t first = 0; first + 1 < starts.size(); first += sequencesPerUpload) {
    const auto count =
        static_cast<int>(std::min<size_t>(starts.size() - 1 - first, sequencesPerUpload));
    UploadParameters parameters{{}, count, deviceStarts + first, positions};
    std::copy_n(&starts[first], count + 1, parameters.starts);
    launchKernel<uploadKernel>(ceilDiv(starts[first + count] - starts[first], threads), threads, 0,
                               queue, parameters);
  }
}

void launchRaggedTables(const int32_t *starts, int64_t count, int64_t capacity,
                        const RaggedTables &tables, Queue queue) {
  RaggedParameters parameters{
      starts, static_cast<int>(count), static_cast<int>(capacity), tables.lengths, {}, {}};
  std::copy(tables.offsets.begin(), tables.offsets.end(), parameters.offsets);
  std::copy(tables.pitches.begin(), tables.pitches.end(), parameters.pitches);
  launchKernel<raggedKernel>(ceilDiv(capacity + 1, threads), threads, 0, queue, parameters);
}

void loadSequenceKernels() {
  loadKernel(uploadKernel);
  loadKernel(raggedKernel);
}

} // namespace tpo::runtime::cuda
