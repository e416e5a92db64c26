#include "cuda/Attention.h"

#include "cuda/RowKernels.h"

#include <utility>

namespace tpo::runtime::cuda {
namespace {

constexpr int operandCount = AttentionGraph::OperandCount;
constexpr int64_t elementBytes = 2;
constexpr int64_t shortestBucket = 128;
constexpr int64_t mostSequences = 1024;

void checkDnn(cudnnStatus_t status, const char *action) {
  if (status != CUDNN_STATUS_SUCCESS)
    throw Error(ErrorKind::Device, "cuDNN could not ", action, ": ", cudnnGetErrorString(status));
}

std::array<Matrix, operandCount> matricesOf(const AttentionCall &call) {
  return {call.query, call.key, call.value, call.output};
}

} // namespace

AttentionLayout bestAttentionLayout() {
  const int major = currentDeviceAttribute(cudaDevAttrComputeCapabilityMajor);
  return major == 9 || major == 10 ? AttentionLayout::Packed : AttentionLayout::Staged;
}

AttentionGraph::Shape Attentions::shapeOf(const AttentionCall &call) const {
  AttentionGraph::Shape shape{.dtype = dtype,
                              .isRagged = layout == AttentionLayout::Packed,
                              .queryHeads = call.query.columns / call.headDim,
                              .keyHeads = call.key.columns / call.headDim,
                              .headDim = call.headDim,
                              .window = call.window};
  std::ranges::transform(matricesOf(call), shape.pitches.begin(), [&](const Matrix &matrix) {
    return shape.isRagged ? matrix.pitch : matrix.columns;
  });
  return shape;
}

std::vector<Attentions::Bucket> Attentions::bucketSizes() const {
  const int64_t longest = (maxTokens + shortestBucket - 1) / shortestBucket * shortestBucket;
  // A ragged graph starts a thread block for every tile that it could have, so the longer its
  // sequences may be, the fewer it takes.
  const bool isPacked = layout == AttentionLayout::Packed;
  const int64_t growth = isPacked ? 16 : 2;
  std::vector<Bucket> buckets;
  for (int64_t length = shortestBucket; buckets.empty() || buckets.back().length < longest;
       length *= growth) {
    const int64_t sequences = std::max<int64_t>(mostSequences * shortestBucket / length, 8);
    buckets.push_back({isPacked ? sequences : 1, std::min(length, longest), nullptr});
  }
  return buckets;
}

void Attentions::allocateOperands(Prepared &attention, const AttentionCall &call) const {
  AttentionGraph::Operands &operands = attention.operands;
  if (layout == AttentionLayout::Packed) {
    // One more than the sequences, rounded up so that each array stays 16-byte aligned.
    constexpr int64_t entries = mostSequences + 2;
    attention.operandMemory = allocate((operandCount + 1) * entries * int64_t{sizeof(int64_t)});
    auto *next = reinterpret_cast<int64_t *>(attention.operandMemory.get());
    for (int64_t *&offsets : operands.offsets)
      offsets = std::exchange(next, next + entries);
    operands.lengths = reinterpret_cast<int32_t *>(next);
    return;
  }
  const int64_t bytesPerColumn = attention.buckets.back().length * elementBytes;
  attention.operandMemory = allocate(2 * (call.query.columns + call.key.columns) * bytesPerColumn);
  std::byte *next = attention.operandMemory.get();
  for (int operand = 0; operand < operandCount; ++operand)
    operands.tensors[operand] =
        std::exchange(next, next + (matricesOf(call)[operand].columns * bytesPerColumn));
}

void Attentions::prepare(const AttentionCall &call) {
  if (call.headDim % 8 != 0)
    throw Error(ErrorKind::Unsupported, "cuDNN attention needs a head size that 8 divides, not ",
                call.headDim, "; run this plan on the CPU");
  AttentionGraph::Shape shape = shapeOf(call);
  if (prepared.contains(shape))
    return;
  if (!handle) {
    cudnnHandle_t created = nullptr;
    checkDnn(cudnnCreate(&created), "start");
    handle.reset(created);
  }

  Prepared &attention = prepared[shape];
  attention.buckets = bucketSizes();
  check(cudaGetDevice(&shape.deviceOrdinal), "query the current device");
  int64_t workspaceBytes = 1;
  for (Bucket &bucket : attention.buckets) {
    shape.sequences = bucket.sequences;
    shape.length = bucket.length;
    bucket.graph = AttentionGraph::get(handle.get(), shape);
    workspaceBytes = std::max(workspaceBytes, bucket.graph->workspaceBytes());
  }
  attention.workspace = allocate(workspaceBytes);
  allocateOperands(attention, call);
}

void Attentions::launchPacked(const Prepared &attention, const AttentionCall &call,
                              std::span<const int32_t> starts, const int32_t *deviceStarts,
                              cudaStream_t stream) {
  AttentionGraph::Operands operands = attention.operands;
  RaggedTables tables{operands.lengths, operands.offsets, {}};
  for (int operand = 0; operand < operandCount; ++operand) {
    operands.tensors[operand] = matricesOf(call)[operand].data;
    tables.pitches[operand] = matricesOf(call)[operand].pitch;
  }

  const auto sequences = static_cast<int64_t>(starts.size()) - 1;
  for (int64_t first = 0; first < sequences;) {
    // The bucket that takes the most sequences from here on. The last one takes any.
    const Bucket *best = nullptr;
    int64_t most = 0;
    for (const Bucket &bucket : attention.buckets) {
      int64_t count = 0;
      while (count < std::min(bucket.sequences, sequences - first) &&
             starts[first + count + 1] - starts[first + count] <= bucket.length)
        ++count;
      if (count > most) {
        best = &bucket;
        most = count;
      }
    }
    launchRaggedTables(deviceStarts + first, most, best->sequences, tables, stream);
    best->graph->launch(handle.get(), operands, attention.workspace.get());
    first += most;
  }
}

void Attentions::launchStaged(const Prepared &attention, const AttentionCall &call,
                              plan::Range tokens, cudaStream_t stream) {
  const Bucket &bucket =
      *std::ranges::lower_bound(attention.buckets, tokens.count, {}, &Bucket::length);
  const auto matrices = matricesOf(call);
  const auto staged = [&](int operand) {
    const int64_t columns = matrices[operand].columns;
    return Matrix{attention.operands.tensors[operand], columns, columns};
  };

  const RowRun in{tokens.begin, 0, tokens.begin, tokens.count};
  for (int operand = 0; operand < AttentionGraph::Output; ++operand) {
    const Matrix target = staged(operand);
    launchCopy({{&in, 1}, matrices[operand], target}, stream);
    // The causal mask hides later rows, unless they hold NaN.
    const int64_t rowBytes = target.columns * elementBytes;
    check(cudaMemsetAsync(static_cast<std::byte *>(target.data) + (tokens.count * rowBytes), 0,
                          (bucket.length - tokens.count) * rowBytes, stream),
          "clear memory");
  }
  bucket.graph->launch(handle.get(), attention.operands, attention.workspace.get());
  const RowRun out{0, tokens.begin, tokens.begin, tokens.count};
  launchCopy({{&out, 1}, staged(AttentionGraph::Output), call.output}, stream);
}

void Attentions::launch(const AttentionCall &call, std::span<const int32_t> starts,
                        const int32_t *deviceStarts, cudaStream_t stream) {
  const Prepared &attention = prepared.at(shapeOf(call));
  checkDnn(cudnnSetStream(handle.get(), stream), "use the stream");
  if (layout == AttentionLayout::Packed) {
    launchPacked(attention, call, starts, deviceStarts, stream);
    return;
  }
  for (size_t index = 0; index + 1 < starts.size(); ++index)
    launchStaged(attention, call, {starts[index], starts[index + 1] - starts[index]}, stream);
}

} // namespace tpo::runtime::cuda
