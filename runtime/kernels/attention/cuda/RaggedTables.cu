#include "device/cuda/Packet.cuh"
#include "kernels/attention/Attention.h"
#include "kernels/attention/cuda/RaggedTables.h"

#include <climits>
#include <utility>

namespace tpo::runtime::cuda {
namespace {

using kernels::AttentionBucket;

constexpr int threads = 256;

struct RaggedParameters {
  const int32_t *countInBatch;
  const int32_t *starts;
  int first;
  int count;
  int capacity;
  /// The queries, and how many positions they look back.
  int begin;
  int end;
  int reach;
  int operands;
  int32_t *queryLengths;
  int32_t *keyLengths;
  int64_t *offsets[AttentionGraph::OperandCount];
  int64_t pitches[AttentionGraph::OperandCount];
  bool isByKey[AttentionGraph::OperandCount];
};

__global__ void raggedKernel(const __grid_constant__ RaggedParameters call) {
  awaitPreviousKernel();
  const int index = blockIdx.x * threads + threadIdx.x;
  if (index > call.capacity)
    return;
  const int total = *call.countInBatch;
  int first = 0;
  for (int high = call.begin > 0 ? total : 0; high - first > 1;) {
    const int middle = (first + high) / 2;
    (call.starts[middle] <= call.begin ? first : high) = middle;
  }
  first += call.first;
  const int last = min(first + call.count, total);
  const int start = call.starts[min(first + index, last)];
  const int query = min(max(start, call.begin), call.end);
  const int end = min(max(call.starts[min(first + index + 1, last)], call.begin), call.end);
  const int key = end > query ? max(start, query - call.reach) : query;
  for (int operand = 0; operand < call.operands; ++operand)
    call.offsets[operand][index] = (call.isByKey[operand] ? key : query) * call.pitches[operand];
  if (index < call.capacity) {
    call.queryLengths[index] = end - query;
    call.keyLengths[index] = end - key;
  }
}

struct StatsParameters {
  float *byToken;
  int64_t pitch;
  float *byHead;
  const int64_t *offsets;
  const int32_t *lengths;
  int heads;
  int length;
  int64_t count;
  bool isInward;
};

__global__ void statsKernel(const __grid_constant__ StatsParameters call) {
  awaitPreviousKernel();
  const int64_t index = int64_t{blockIdx.x} * threads + threadIdx.x;
  if (index >= call.count)
    return;
  const int64_t row = index % call.length;
  const int64_t head = index / call.length % call.heads;
  const int64_t sequence = index / call.length / call.heads;
  float *packed = call.byToken + call.offsets[sequence] + row * call.pitch + head;
  const bool isInSequence = row < call.lengths[sequence];
  if (call.isInward)
    call.byHead[index] = isInSequence ? *packed : 0;
  else if (isInSequence)
    *packed = call.byHead[index];
}

} // namespace

RaggedTables::RaggedTables() {
  loadKernel(raggedKernel);
  loadKernel(statsKernel);
}

void RaggedTables::reserve(int64_t launches) {
  memory.reserve(launches * AttentionBucket::tablesBytes);
  slots.assign(memory.bytes() / AttentionBucket::tablesBytes, {});
}

void RaggedTables::pointAt(size_t slot, AttentionGraph::Operands &operands) const {
  static_assert((AttentionGraph::OperandCount + 1) * AttentionBucket::tableEntries * 8 ==
                AttentionBucket::tablesBytes);
  auto *next = reinterpret_cast<int64_t *>(memory.data() + slot * AttentionBucket::tablesBytes);
  for (int64_t *&offsets : operands.offsets)
    offsets = std::exchange(next, next + AttentionBucket::tableEntries);
  operands.queryLengths = reinterpret_cast<int32_t *>(next);
  operands.keyLengths = operands.queryLengths + AttentionBucket::mostSequences;
}

void RaggedTables::clear(AttentionGraph::Operands &operands, cudaStream_t stream) {
  slots.front() = {};
  pointAt(0, operands);
  check(cudaMemsetAsync(memory.data(), 0, AttentionBucket::tablesBytes, stream), "clear memory");
}

void RaggedTables::fill(const Sequences &sequences, plan::Range range,
                        std::optional<plan::Range> block, const AttentionGraph::Shape &shape,
                        AttentionGraph::Operands &operands, cudaStream_t stream) {
  const Contents wanted{sequences.uploads, range, block, &shape};
  if (const auto known = std::find(slots.begin(), slots.end(), wanted); known != slots.end())
    return pointAt(known - slots.begin(), operands);
  nextSlot = (nextSlot + 1) % slots.size();
  slots[nextSlot] = wanted;
  pointAt(nextSlot, operands);

  const int64_t window = shape.scores.window;
  RaggedParameters parameters{.countInBatch = sequences.countOnDevice(),
                              .starts = sequences.startsOnDevice(),
                              .first = static_cast<int>(range.begin),
                              .count = static_cast<int>(range.count),
                              .capacity = static_cast<int>(shape.sequences),
                              .begin = block ? static_cast<int>(block->begin) : 0,
                              .end = block ? static_cast<int>(block->end()) : INT_MAX,
                              .reach = window > 0 && window < INT_MAX ? static_cast<int>(window - 1)
                                                                      : INT_MAX,
                              .operands = shape.isRagged ? shape.operandCount() : 0,
                              .queryLengths = operands.queryLengths,
                              .keyLengths = operands.keyLengths};
  for (int operand = 0; operand < AttentionGraph::OperandCount; ++operand) {
    parameters.offsets[operand] = operands.offsets[operand];
    parameters.pitches[operand] = shape.pitches[operand];
    parameters.isByKey[operand] = AttentionGraph::isByKey(operand);
  }
  launchKernel<raggedKernel>(ceilDiv(shape.sequences + 1, threads), threads, 0, stream, parameters);
}

void RaggedTables::moveStats(const Matrix &byToken, const AttentionGraph::Shape &shape,
                             const AttentionGraph::Operands &operands, bool isInward,
                             cudaStream_t stream) {
  const StatsParameters parameters{static_cast<float *>(byToken.data),
                                   byToken.pitch,
                                   static_cast<float *>(operands.tensors[AttentionGraph::Stats]),
                                   operands.offsets[AttentionGraph::Stats],
                                   operands.queryLengths,
                                   static_cast<int>(shape.queryHeads),
                                   static_cast<int>(shape.length),
                                   shape.sequences * shape.queryHeads * shape.length,
                                   isInward};
  launchKernel<statsKernel>(ceilDiv(parameters.count, threads), threads, 0, stream, parameters);
}

} // namespace tpo::runtime::cuda
