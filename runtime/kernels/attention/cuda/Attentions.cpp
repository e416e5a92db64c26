#include "kernels/attention/cuda/Attentions.h"

#include "kernels/copy/cuda/Moves.h"
#include "plan/flow/Flow.h"

#include <future>
#include <utility>

namespace tpo::runtime::cuda {
namespace {

using Pass = AttentionGraph::Pass;
using Shape = AttentionGraph::Shape;

constexpr int64_t shortestBucket = kernels::AttentionBucket::shortestLength;

AttentionGraph::Scores scoresOf(const kernels::AttentionCall &call) {
  return {call.scoreScale(), static_cast<float>(call.softCap), call.window, call.isCausal};
}

void checkDnn(cudnnStatus_t status, const char *action) {
  if (status != CUDNN_STATUS_SUCCESS)
    throw Error(ErrorKind::Device, "cuDNN could not ", action, ": ", cudnnGetErrorString(status));
}

Owned<cudnnHandle_t, cudnnDestroy> createHandle() {
  cudnnHandle_t created = nullptr;
  checkDnn(cudnnCreate(&created), "start");
  return Owned<cudnnHandle_t, cudnnDestroy>(created);
}

int64_t rowBytes(const Shape &shape, int operand) {
  return shape.pitches[operand] * (operand == AttentionGraph::Stats ? 4 : 2);
}

bool movesStats(const Shape &shape) { return shape.isPortable && shape.pass != Pass::Forward; }

/// By rising length. The last takes any sequence.
std::vector<Shape> bucketsOf(Shape shape) {
  std::vector<Shape> buckets;
  const auto add = [&](int64_t sequences, int64_t length) {
    shape.sequences = sequences;
    shape.length = length;
    buckets.push_back(shape);
  };
  // Every sequence then has room for the bucket's length.
  const bool isPadded = movesStats(shape);
  if (shape.isRagged)
    for (const auto [sequences, length] :
         kernels::attentionBuckets(shape.tokens, shape.pass == Pass::DeterministicBackward))
      add(isPadded ? std::min(sequences, shape.tokens / length) : sequences, length);
  else
    while (shape.length < shape.tokens)
      add(1, std::clamp(2 * shape.length, shortestBucket, shape.tokens));
  return buckets;
}

int64_t stagingBytes(const Shape &bucket) {
  if (bucket.isRagged)
    return movesStats(bucket) ? bucket.sequences * bucket.queryHeads * bucket.length * 4 : 0;
  int64_t bytes = 0;
  for (int operand = 0; operand < bucket.operandCount(); ++operand)
    bytes += bucket.length * rowBytes(bucket, operand);
  return bytes;
}

/// The sequences that have queries in the job.
plan::Range sequencesOf(const AttentionJob &job, std::span<const int32_t> starts) {
  if (!job.block)
    return {0, std::ssize(starts) - 1};
  const auto first = std::prev(std::ranges::upper_bound(starts, job.block->begin));
  return {first - starts.begin(), std::ranges::lower_bound(starts, job.block->end()) - first};
}

/// The job's queries in one sequence, and the keys that they see.
std::pair<plan::Range, plan::Range> rowsOf(const AttentionJob &job, std::span<const int32_t> starts,
                                           int64_t index) {
  const plan::Range sequence{starts[index], starts[index + 1] - starts[index]};
  if (!job.block)
    return {sequence, sequence};
  const plan::Range queries = intersect(sequence, *job.block);
  return {queries, kernels::keysOfBlock(starts.subspan(index, 2), queries, job.scores.window)};
}

/// How many of `left`, from the first on, one launch of `bucket` takes.
int64_t countFitting(const Shape &bucket, const AttentionJob &job, const Sequences &sequences,
                     plan::Range left) {
  const int64_t most = std::min(bucket.sequences, left.count);
  if (sequences.bounds) {
    const int64_t reach = job.block ? job.block->end() : bucket.tokens;
    return std::min(sequences.bounds->length, reach) <= bucket.length ? most : 0;
  }
  int64_t count = 0;
  while (count < most &&
         rowsOf(job, sequences.starts, left.begin + count).second.count <= bucket.length)
    ++count;
  return count;
}

} // namespace

AttentionJob::AttentionJob(const kernels::AttentionCall &call, std::optional<plan::Range> block)
    : pass(call.stats.columns > 0 ? Pass::ForwardWithStats : Pass::Forward),
      matrices{call.query, call.key, call.value, call.output, call.stats}, headDim(call.headDim),
      scores(scoresOf(call)), block(block) {}

AttentionJob::AttentionJob(const kernels::AttentionGradCall &call, bool isDeterministic,
                           std::optional<plan::Range> block)
    : pass(isDeterministic ? Pass::DeterministicBackward : Pass::Backward),
      matrices{call.forward.query,  call.forward.key,   call.forward.value,
               call.forward.output, call.forward.stats, call.outputGrad,
               call.queryGrad,      call.keyGrad,       call.valueGrad},
      headDim(call.forward.headDim), scores(scoresOf(call.forward)), block(block) {}

Shape Attentions::shapeOf(const AttentionJob &job) const {
  Shape shape{.dtype = dtype,
              .pass = job.pass,
              .isRagged = true,
              .isBottomRight = job.block.has_value(),
              .tokens = (maxTokens + shortestBucket - 1) / shortestBucket * shortestBucket,
              .queryHeads = job.matrices[AttentionGraph::Query].columns / job.headDim,
              .keyHeads = job.matrices[AttentionGraph::Key].columns / job.headDim,
              .headDim = job.headDim,
              .scores = job.scores};
  std::ranges::transform(job.matrices, shape.pitches.begin(), &Matrix::pitch);
  return shape;
}

AttentionJob Attentions::asCudnnRuns(AttentionJob job) const {
  if (job.block && job.pass >= Pass::Backward)
    std::ranges::copy(carry.partsOf(job.matrices[AttentionGraph::Key].columns),
                      &job.matrices[AttentionGraph::KeyGrad]);
  return job;
}

Attentions::Buckets Attentions::compile(const AttentionJob &job, AttentionLayout tried) {
  Shape shape = shapeOf(job);
  check(cudaGetDevice(&shape.deviceOrdinal), "query the current device");
  shape.isPortable = tried == AttentionLayout::Portable;
  if (tried == AttentionLayout::Staged) {
    shape.isRagged = shape.isBottomRight = false;
    std::ranges::transform(job.matrices, shape.pitches.begin(), &Matrix::columns);
  }
  // Those kernels have no deterministic gradient of packed sequences.
  if (shape.isPortable && shape.pass == Pass::DeterministicBackward)
    return compile(job, AttentionLayout::Staged);
  try {
    // cuDNN compiles a kernel for each, which is most of an executable's start-up.
    const std::vector<Shape> shapes = bucketsOf(shape);
    while (builders.size() < shapes.size())
      builders.push_back(createHandle());
    std::vector<std::future<Bucket>> building;
    building.reserve(shapes.size());
    for (const Shape &bucket : shapes)
      building.push_back(
          std::async(std::launch::async, [&, builder = builders[building.size()].get()] {
            check(cudaSetDevice(bucket.deviceOrdinal), "select the device");
            return Bucket{bucket, AttentionGraph::get(builder, bucket)};
          }));
    Buckets buckets;
    for (std::future<Bucket> &each : building)
      buckets.push_back(each.get());
    return buckets;
  } catch (const Error &error) {
    // Blackwell has no deterministic gradient of packed sequences either.
    const bool mayBeRefused = shape.isPortable || shape.pass == Pass::DeterministicBackward;
    if (!shape.isRagged || !mayBeRefused || error.kind() != ErrorKind::Unsupported)
      throw;
    return compile(job, AttentionLayout::Staged);
  }
}

void Attentions::prepare(const AttentionJob &job) {
  if (job.headDim % 8 != 0)
    throw Error(ErrorKind::Unsupported, "cuDNN attention needs a head size that 8 divides, not ",
                job.headDim, "; run this plan on the CPU");
  if (job.block && job.pass >= Pass::Backward)
    carry.reserve(maxTokens, job.matrices[AttentionGraph::Key].columns);
  const AttentionJob cudnnJob = asCudnnRuns(job);
  if (prepared.contains(shapeOf(cudnnJob)))
    return;
  if (!handle)
    handle = createHandle();

  const Buckets &buckets =
      prepared.emplace(shapeOf(cudnnJob), compile(cudnnJob, layout)).first->second;
  int64_t workspaceBytes = 1;
  int64_t stagedBytes = 0;
  for (const Bucket &bucket : buckets) {
    workspaceBytes = std::max(workspaceBytes, bucket.graph->workspaceBytes());
    stagedBytes = std::max(stagedBytes, stagingBytes(bucket.shape));
  }
  workspace.reserve(workspaceBytes);
  staging.reserve(stagedBytes);
  tables.reserve(cudnnJob.block ? kernels::AttentionBucket::blockTables : 1);
  if (!buckets.front().shape.isRagged) {
    isAnyStaged = true;
    loadCopyKernels();
  }
  if (cudnnJob.block)
    warmUp(buckets);
}

// cuDNN loads a graph's kernels at its first launch. That can deadlock with a kernel that spins on
// a flag, and a block's attention is launched among such kernels.
void Attentions::warmUp(const Buckets &buckets) {
  const Shape &longest = buckets.back().shape;
  int64_t bytes = 0;
  for (int operand = 0; operand < longest.operandCount(); ++operand)
    bytes = std::max(bytes, longest.tokens * rowBytes(longest, operand));
  const Memory unread = allocate(bytes);
  const Stream stream = createStream();
  AttentionGraph::Operands operands;
  operands.tensors.fill(unread.get());
  tables.clear(operands, stream.get());
  checkDnn(cudnnSetStream(handle.get(), stream.get()), "use the stream");
  for (const Bucket &bucket : buckets)
    bucket.graph->launch(handle.get(), operands, workspace.data());
  check(cudaStreamSynchronize(stream.get()), "load attention's kernels");
  checkDnn(cudnnSetStream(handle.get(), nullptr), "leave the stream");
}

void Attentions::launchPacked(const Buckets &buckets, const AttentionJob &job,
                              const Sequences &sequences, cudaStream_t stream) {
  AttentionGraph::Operands operands;
  std::ranges::transform(job.matrices, operands.tensors.begin(), &Matrix::data);
  plan::Range all;
  if (sequences.bounds)
    all.count = std::min(sequences.bounds->sequences, job.block ? job.block->count : maxTokens);
  else
    all = sequencesOf(job, sequences.starts);

  for (plan::Range left = all; left.count > 0;) {
    const auto count = [&](const Bucket &bucket) {
      return countFitting(bucket.shape, job, sequences, left);
    };
    // Of those that take the most sequences from here on, the shortest.
    auto found = std::ranges::max_element(buckets, {}, count);
    // But cuDNN pays for each sequence that a bucket could hold, and the first could hold the most.
    if (found == buckets.begin() && buckets.size() > 1 && count(buckets[1]) == count(*found))
      ++found;
    const Bucket &best = *found;
    const Shape &shape = best.shape;
    const int64_t taken = count(best);
    tables.fill(sequences, {left.begin - all.begin, taken}, job.block, shape, operands, stream);
    const Matrix &stats = job.matrices[AttentionGraph::Stats];
    if (movesStats(shape))
      operands.tensors[AttentionGraph::Stats] = staging.data();
    if (movesStats(shape) && shape.isBackward())
      RaggedTables::moveStats(stats, shape, operands, /*isInward=*/true, stream);
    best.graph->launch(handle.get(), operands, workspace.data());
    if (movesStats(shape) && !shape.isBackward())
      RaggedTables::moveStats(stats, shape, operands, /*isInward=*/false, stream);
    left = {left.begin + taken, left.count - taken};
  }
}

void Attentions::launchStaged(const Buckets &buckets, const AttentionJob &job,
                              const Sequences &sequences, int64_t index, cudaStream_t stream) {
  const std::pair rows = rowsOf(job, sequences.starts, index);
  const plan::Range keys = rows.second;
  const Bucket &bucket = *std::ranges::lower_bound(
      buckets, keys.count, {}, [](const Bucket &each) { return each.shape.length; });
  const Shape &shape = bucket.shape;
  AttentionGraph::Operands operands;
  if (shape.readsLengths())
    tables.fill(sequences, {index, 1}, std::nullopt, shape, operands, stream);
  std::byte *next = staging.data();
  for (int operand = 0; operand < shape.operandCount(); ++operand)
    operands.tensors[operand] =
        std::exchange(next, next + (shape.length * rowBytes(shape, operand)));

  // Each query lies beside its own key, so zeros stand for the queries of earlier blocks.
  const auto move = [&](int operand, bool isInward) {
    const Matrix &packed = job.matrices[operand];
    const plan::Range tokens = AttentionGraph::isByKey(operand) ? keys : rows.first;
    const int64_t row = tokens.begin - keys.begin;
    if (operand == AttentionGraph::Stats) {
      const Matrix byToken{static_cast<float *>(packed.data) + (tokens.begin * packed.pitch),
                           packed.columns, packed.pitch};
      const Matrix byHead{static_cast<float *>(operands.tensors[operand]) + row, tokens.count,
                          shape.length};
      launchTranspose(isInward ? byToken : byHead, isInward ? byHead : byToken, stream);
      return;
    }
    const Matrix staged{operands.tensors[operand], packed.columns, packed.columns};
    const RowRun run{isInward ? tokens.begin : row, isInward ? row : tokens.begin, 0, tokens.count};
    launchCopy({&run, 1}, isInward ? packed : staged, isInward ? staged : packed, stream);
  };

  // The masks hide the rows after the sequence, unless they hold NaN or have a gradient.
  check(cudaMemsetAsync(staging.data(), 0, next - staging.data(), stream), "clear memory");
  for (int operand = 0; !shape.writes(operand); ++operand)
    move(operand, true);
  bucket.graph->launch(handle.get(), operands, workspace.data());
  for (int operand = 0; operand < shape.operandCount(); ++operand)
    if (shape.writes(operand))
      move(operand, false);
}

void Attentions::launch(const AttentionJob &job, const Sequences &sequences, cudaStream_t stream) {
  const AttentionJob cudnnJob = asCudnnRuns(job);
  const Buckets &buckets = prepared.at(shapeOf(cudnnJob));
  checkDnn(cudnnSetStream(handle.get(), stream), "use the stream");
  if (buckets.front().shape.isRagged) {
    launchPacked(buckets, cudnnJob, sequences, stream);
  } else {
    const plan::Range all = sequencesOf(cudnnJob, sequences.starts);
    for (int64_t index = all.begin; index < all.end(); ++index)
      launchStaged(buckets, cudnnJob, sequences, index, stream);
  }
  // No gradient is captured in a graph, so the host's boundaries are the batch's.
  if (cudnnJob.block && cudnnJob.pass >= Pass::Backward)
    carry.add(*cudnnJob.block,
              kernels::keysOfBlock(sequences.starts, *cudnnJob.block, cudnnJob.scores.window),
              sequences.starts.back(),
              {job.matrices[AttentionGraph::KeyGrad], job.matrices[AttentionGraph::ValueGrad]},
              stream);
}

} // namespace tpo::runtime::cuda
