#include "kernels/attention/Attention.h"
#include "plan/Binding.h"
#include "plan/validate/StepScope.h"
#include "support/Arithmetic.h"

#include <cmath>

namespace tpo::kernels {

float AttentionCall::scoreScale() const {
  return scale == 0 ? 1.0F / std::sqrt(static_cast<float>(headDim)) : static_cast<float>(scale);
}

Matrix AttentionKernel::inBatch(const Arguments &args, BufferOperand operand) {
  Matrix matrix = args[operand];
  if (matrix.data != nullptr)
    matrix.data = static_cast<std::byte *>(matrix.data) -
                  (args.firstToken * matrix.pitch * byteSize(args.at(operand).element));
  return matrix;
}

void AttentionKernel::takeOneBlock() {
  name = "block_" + name;
  traits.rowMode = RowMode::BackToBack;
  operands[key.index].addressing = operands[value.index].addressing = Addressing::UpToStepRows;
}

void AttentionKernel::verify(const LaunchScope &scope) const {
  if (traits.rowMode != RowMode::WholeBatch) {
    scope.place.require(scope.plan.isFlowing, "only a flowing program has blocks of consecutive ",
                        "tokens; attend in a function over the whole batch");
    scope.place.require(scope.step.rows.shard == plan::Rows::allShards,
                        "it takes the rows of all shards");
    scope.place.require(scope.launch[isCausal], "it cannot see later blocks, so it must be causal");
  }
  const int64_t headColumns = scope.launch[headDim];
  const plan::rules::Widths queries = scope.widthsOf(query);
  const plan::rules::Widths keys = scope.widthsOf(key);
  scope.requireWholeHeads(scope.nameOf(query), queries, headColumns);
  scope.requireWholeHeads(scope.nameOf(key), keys, headColumns);
  scope.place.requireScores(scope.launch[scale], scope.launch[softCap]);
  plan::rules::Widths heads(scope.plan.tp);
  for (int rank = 0; rank < scope.plan.tp; ++rank) {
    heads[rank] = queries[rank] / headColumns;
    scope.place.require(queries[rank] % keys[rank] == 0, "rank ", rank, " cannot group ",
                        heads[rank], " query heads over ", keys[rank] / headColumns, " key heads");
  }
  if (scope.launch.has(stats))
    scope.requireSame(scope.nameOf(stats), scope.widthsOf(stats), "the list of query heads", heads);
}

plan::Work AttentionKernel::workOf(const plan::Binding &binding, const plan::Launch &launch) const {
  const int64_t queryColumns = binding.columnsOf(launch[query]).count;
  // Q * K^T and P * V.
  return {.inputColumns = queryColumns,
          .outputColumns = 2 * (queryColumns + binding.columnsOf(launch[key]).count),
          .products = 2,
          .window = launch[window],
          .isCausal = launch[isCausal]};
}

plan::Work AttentionGrad::workOf(const plan::Binding &binding, const plan::Launch &launch) const {
  // Q * K^T again, and the gradients of V, P, Q and K. Each tensor moves with its gradient.
  plan::Work work = AttentionKernel::workOf(binding, launch);
  work.products = 5;
  work.outputColumns *= 2;
  return work;
}

int64_t AttentionGrad::workspaceBytes(const plan::Binding &binding,
                                      const plan::Launch &launch) const {
  // Descriptors and offsets. Measured with cuDNN 9.14, where it is 340 to 530 by the kind of pass.
  constexpr int64_t sequenceTableBytes = 480;
  const plan::Plan &plan = binding.plan;
  const int64_t queryColumns = binding.columnsOf(launch[query]).count;
  const int64_t heads = queryColumns / launch[headDim];
  const int64_t group = queryColumns / binding.columnsOf(launch[key]).count;
  const std::vector<AttentionBucket> buckets =
      attentionBuckets(plan.maxTokens, plan.isDeterministic);
  // For other head sizes, every sequence gets room for the bucket's length.
  const bool isPacked = launch[headDim] % 16 == 0;

  // Each query head has a gradient of its own for the keys and the values, until they are added up.
  // For one block, cuDNN writes those gradients to dense memory of the kernel's own.
  const int64_t keyPitches =
      traits.takesLastBlockFirst
          ? 2 * queryColumns / group
          : binding.pitchOf(launch[keyGrad].buffer) + binding.pitchOf(launch[valueGrad].buffer);
  int64_t rowFloats = heads;
  if (group > 1)
    rowFloats +=
        isPacked ? group * keyPitches : 2 * queryColumns * byteSize(plan.dtype) / floatBytes;
  if (!plan.isDeterministic)
    rowFloats += isPacked ? binding.pitchOf(launch[queryGrad].buffer) : queryColumns;

  int64_t bytes = 0;
  for (const auto [sequences, length] : buckets) {
    const int64_t rows = isPacked ? buckets.back().length : sequences * length;
    const int64_t scores = plan.isDeterministic ? sequences * heads * length * length : 0;
    bytes = std::max(bytes, (rows * rowFloats * floatBytes) + (scores * byteSize(plan.dtype)) +
                                (sequences * sequenceTableBytes));
  }
  return bytes;
}

int64_t BlockAttentionGrad::workspaceBytes(const plan::Binding &binding,
                                           const plan::Launch &launch) const {
  const plan::Plan &plan = binding.plan;
  return AttentionGrad::workspaceBytes(binding, launch) +
         (AttentionBucket::blockTables * AttentionBucket::tablesBytes) +
         (2 * plan.maxTokens * binding.columnsOf(launch[key]).count *
          (byteSize(plan.dtype) + floatBytes));
}

plan::Range keysOfBlock(std::span<const int32_t> starts, plan::Range block, int64_t window) {
  int64_t first = *std::prev(std::ranges::upper_bound(starts, block.begin));
  if (window > 0)
    first = std::max(first, block.begin - window + 1);
  return {first, block.end() - first};
}

std::vector<AttentionBucket> attentionBuckets(int64_t maxTokens, bool keepsScores) {
  constexpr int64_t shortest = AttentionBucket::shortestLength;
  const int64_t longest = (maxTokens + shortest - 1) / shortest * shortest;
  std::vector<AttentionBucket> buckets;
  for (int64_t limit = shortest; buckets.empty() || buckets.back().length < longest; limit *= 16) {
    const int64_t length = std::min(limit, longest);
    // cuDNN starts a thread block for every tile that a bucket could have, so the longer its
    // sequences may be, the fewer it takes.
    int64_t sequences = std::max<int64_t>(AttentionBucket::mostSequences * shortest / limit, 8);
    // No bucket may then need more memory than the longest sequence alone.
    if (keepsScores)
      sequences = std::min(sequences, longest * longest / (length * length));
    buckets.push_back({sequences, length});
  }
  return buckets;
}

} // namespace tpo::kernels
