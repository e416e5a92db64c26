#include "device/cuda/Packet.cuh"
#include "kernels/attention/cuda/RaggedTables.h"

#include <utility>

namespace tpo::runtime::cuda {
namespace {

constexpr int threads = 256;

struct RaggedParameters {
  const int32_t *countInBatch;
  const int32_t *starts;
  int first;
  int end;
  int capacity;
  int operands;
  int32_t *lengths;
  int64_t *offsets[AttentionGraph::OperandCount];
  int64_t pitches[AttentionGraph::OperandCount];
};

__global__ void raggedKernel(const __grid_constant__ RaggedParameters call) {
  awaitPreviousKernel();
  const int index = blockIdx.x * threads + threadIdx.x;
  if (index > call.capacity)
    return;
  const int end = min(call.end, *call.countInBatch);
  const int32_t start = call.starts[min(call.first + index, end)];
  for (int operand = 0; operand < call.operands; ++operand)
    call.offsets[operand][index] = start * call.pitches[operand];
  if (index < call.capacity)
    call.lengths[index] = call.starts[min(call.first + index + 1, end)] - start;
}

} // namespace

RaggedTables::RaggedTables() { loadKernel(raggedKernel); }

void RaggedTables::fill(const Sequences &sequences, plan::Range range,
                        const AttentionGraph::Shape &shape,
                        const AttentionGraph::Operands &operands, cudaStream_t stream) {
  // A graph is replayed after other uploads.
  const Contents wanted =
      sequences.bounds ? Contents() : Contents(sequences.uploads, range.begin, range.count, &shape);
  if (std::exchange(contents, wanted) == wanted && !sequences.bounds)
    return;
  RaggedParameters parameters{.countInBatch = sequences.countOnDevice(),
                              .starts = sequences.startsOnDevice(),
                              .first = static_cast<int>(range.begin),
                              .end = static_cast<int>(range.end()),
                              .capacity = static_cast<int>(shape.sequences),
                              .operands = shape.isRagged ? shape.operandCount() : 0,
                              .lengths = operands.lengths};
  std::copy(operands.offsets.begin(), operands.offsets.end(), parameters.offsets);
  std::copy(shape.pitches.begin(), shape.pitches.end(), parameters.pitches);
  launchKernel<raggedKernel>(ceilDiv(shape.sequences + 1, threads), threads, 0, stream, parameters);
}

} // namespace tpo::runtime::cuda
