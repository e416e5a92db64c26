#include "kernels/attention/cuda/Attentions.h"

#include "kernels/copy/cuda/Moves.h"

#include <utility>

namespace tpo::runtime::cuda {
namespace {

using Pass = AttentionGraph::Pass;
using Shape = AttentionGraph::Shape;

constexpr int64_t shortestBucket = kernels::AttentionBucket::shortestLength;
/// Of a table of lengths or offsets: one more than the sequences, rounded up so that each table
/// stays 16-byte aligned.
constexpr int64_t tableEntries = kernels::AttentionBucket::mostSequences + 2;
/// The room for a staged sequence's length, which keeps the tensors after it aligned.
constexpr int64_t stagedLengthBytes = 256;

AttentionGraph::Scores scoresOf(const kernels::AttentionCall &call) {
  return {call.scoreScale(), static_cast<float>(call.softCap), call.window, call.isCausal};
}

void checkDnn(cudnnStatus_t status, const char *action) {
  if (status != CUDNN_STATUS_SUCCESS)
    throw Error(ErrorKind::Device, "cuDNN could not ", action, ": ", cudnnGetErrorString(status));
}

int64_t rowBytes(const Shape &shape, int operand) {
  return shape.pitches[operand] * (operand == AttentionGraph::Stats ? 4 : 2);
}

/// By rising length. The last takes any sequence.
std::vector<Shape> bucketsOf(Shape shape) {
  std::vector<Shape> buckets;
  const auto add = [&](int64_t sequences, int64_t length) {
    shape.sequences = sequences;
    shape.length = length;
    buckets.push_back(shape);
  };
  if (shape.isRagged)
    for (const auto [sequences, length] :
         kernels::attentionBuckets(shape.tokens, shape.pass == Pass::DeterministicBackward))
      add(sequences, length);
  else
    while (shape.length < shape.tokens)
      add(1, std::clamp(2 * shape.length, shortestBucket, shape.tokens));
  return buckets;
}

/// How many of the sequences from `first` on one launch of `bucket` takes.
int64_t countFitting(const Shape &bucket, const Sequences &sequences, int64_t first,
                     int64_t total) {
  const int64_t most = std::min(bucket.sequences, total - first);
  if (sequences.bounds)
    return std::min(sequences.bounds->length, bucket.tokens) <= bucket.length ? most : 0;
  const auto starts = sequences.starts.subspan(first);
  int64_t count = 0;
  while (count < most && starts[count + 1] - starts[count] <= bucket.length)
    ++count;
  return count;
}

} // namespace

AttentionLayout bestAttentionLayout() {
  const int major = currentDeviceAttribute(cudaDevAttrComputeCapabilityMajor);
  return major == 9 || major == 10 ? AttentionLayout::Packed : AttentionLayout::Staged;
}

AttentionJob::AttentionJob(const kernels::AttentionCall &call)
    : pass(call.stats.columns > 0 ? Pass::ForwardWithStats : Pass::Forward),
      matrices{call.query, call.key, call.value, call.output, call.stats}, headDim(call.headDim),
      scores(scoresOf(call)) {}

AttentionJob::AttentionJob(const kernels::AttentionGradCall &call, bool isDeterministic)
    : pass(isDeterministic ? Pass::DeterministicBackward : Pass::Backward),
      matrices{call.forward.query,  call.forward.key,   call.forward.value,
               call.forward.output, call.forward.stats, call.outputGrad,
               call.queryGrad,      call.keyGrad,       call.valueGrad},
      headDim(call.forward.headDim), scores(scoresOf(call.forward)) {}

Shape Attentions::shapeOf(const AttentionJob &job) const {
  Shape shape{.dtype = dtype,
              .pass = job.pass,
              .isRagged = layout == AttentionLayout::Packed,
              .tokens = (maxTokens + shortestBucket - 1) / shortestBucket * shortestBucket,
              .queryHeads = job.matrices[AttentionGraph::Query].columns / job.headDim,
              .keyHeads = job.matrices[AttentionGraph::Key].columns / job.headDim,
              .headDim = job.headDim,
              .scores = job.scores};
  std::ranges::transform(job.matrices, shape.pitches.begin(), [&](const Matrix &matrix) {
    return shape.isRagged ? matrix.pitch : matrix.columns;
  });
  return shape;
}

void Attentions::prepare(const AttentionJob &job) {
  if (job.headDim % 8 != 0)
    throw Error(ErrorKind::Unsupported, "cuDNN attention needs a head size that 8 divides, not ",
                job.headDim, "; run this plan on the CPU");
  Shape shape = shapeOf(job);
  if (prepared.contains(shape))
    return;
  if (!handle) {
    cudnnHandle_t created = nullptr;
    checkDnn(cudnnCreate(&created), "start");
    handle.reset(created);
  }

  Buckets &buckets = prepared[shape];
  check(cudaGetDevice(&shape.deviceOrdinal), "query the current device");
  int64_t workspaceBytes = 1;
  for (const Shape &bucket : bucketsOf(shape)) {
    buckets.push_back({bucket, AttentionGraph::get(handle.get(), bucket)});
    workspaceBytes = std::max(workspaceBytes, buckets.back().graph->workspaceBytes());
  }
  workspace.reserve(workspaceBytes);

  if (shape.isRagged) {
    operandMemory.reserve((AttentionGraph::OperandCount + 1) * tableEntries *
                          int64_t{sizeof(int64_t)});
    return;
  }
  loadCopyKernels();
  int64_t stagedBytes = stagedLengthBytes;
  for (int operand = 0; operand < shape.operandCount(); ++operand)
    stagedBytes += shape.tokens * rowBytes(shape, operand);
  operandMemory.reserve(stagedBytes);
}

void Attentions::launchPacked(const Buckets &buckets, const AttentionJob &job,
                              const Sequences &sequences, cudaStream_t stream) {
  AttentionGraph::Operands operands;
  std::ranges::transform(job.matrices, operands.tensors.begin(), &Matrix::data);
  auto *next = operandMemory.data<int64_t>();
  for (int64_t *&offsets : operands.offsets)
    offsets = std::exchange(next, next + tableEntries);
  operands.lengths = reinterpret_cast<int32_t *>(next);

  const int64_t total =
      sequences.bounds ? sequences.bounds->sequences : std::ssize(sequences.starts) - 1;
  for (int64_t first = 0; first < total;) {
    const auto count = [&](const Bucket &bucket) {
      return countFitting(bucket.shape, sequences, first, total);
    };
    // Of those that take the most sequences from here on, the shortest.
    const Bucket &best = *std::ranges::max_element(buckets, {}, count);
    const plan::Range range{first, count(best)};
    tables.fill(sequences, range, best.shape, operands, stream);
    best.graph->launch(handle.get(), operands, workspace.data());
    first = range.end();
  }
}

void Attentions::launchStaged(const Buckets &buckets, const AttentionJob &job,
                              const Sequences &sequences, int64_t index, cudaStream_t stream) {
  const plan::Range tokens{sequences.starts[index],
                           sequences.starts[index + 1] - sequences.starts[index]};
  const Bucket &bucket = *std::ranges::lower_bound(
      buckets, tokens.count, {}, [](const Bucket &each) { return each.shape.length; });
  const Shape &shape = bucket.shape;
  AttentionGraph::Operands operands;
  operands.lengths = operandMemory.data<int32_t>();
  if (shape.readsLengths())
    tables.fill(sequences, {index, 1}, shape, operands, stream);
  std::byte *const first = operandMemory.data() + stagedLengthBytes;
  std::byte *next = first;
  for (int operand = 0; operand < shape.operandCount(); ++operand)
    operands.tensors[operand] =
        std::exchange(next, next + (shape.length * rowBytes(shape, operand)));

  const auto move = [&](int operand, bool isInward) {
    const Matrix &packed = job.matrices[operand];
    if (operand == AttentionGraph::Stats) {
      const Matrix byToken{static_cast<float *>(packed.data) + (tokens.begin * packed.pitch),
                           packed.columns, packed.pitch};
      const Matrix byHead{operands.tensors[operand], tokens.count, shape.length};
      launchTranspose(isInward ? byToken : byHead, isInward ? byHead : byToken, stream);
      return;
    }
    const Matrix staged{operands.tensors[operand], packed.columns, packed.columns};
    const RowRun run{isInward ? tokens.begin : 0, isInward ? 0 : tokens.begin, 0, tokens.count};
    launchCopy({&run, 1}, isInward ? packed : staged, isInward ? staged : packed, stream);
  };

  // The masks hide the rows after the sequence, unless they hold NaN or have a gradient.
  check(cudaMemsetAsync(first, 0, next - first, stream), "clear memory");
  for (int operand = 0; !shape.writes(operand); ++operand)
    move(operand, true);
  bucket.graph->launch(handle.get(), operands, workspace.data());
  for (int operand = 0; operand < shape.operandCount(); ++operand)
    if (shape.writes(operand))
      move(operand, false);
}

void Attentions::launch(const AttentionJob &job, const Sequences &sequences, cudaStream_t stream) {
  const Buckets &buckets = prepared.at(shapeOf(job));
  checkDnn(cudnnSetStream(handle.get(), stream), "use the stream");
  if (layout == AttentionLayout::Packed) {
    launchPacked(buckets, job, sequences, stream);
    return;
  }
  for (int64_t index = 0; index + 1 < std::ssize(sequences.starts); ++index)
    launchStaged(buckets, job, sequences, index, stream);
}

} // namespace tpo::runtime::cuda
