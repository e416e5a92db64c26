#include "executor/Buckets.h"

#include <numeric>

namespace tpo::runtime {

using plan::RowSpace;

Buckets::Buckets(const plan::Plan &plan, Group &group)
    : plan(plan), group(group), memory(group.device->allocate(sizeof(uint32_t))) {
  group.device->initializeCounters({tokenCount(), 1}, static_cast<uint32_t>(plan.maxTokens));
}

int64_t Buckets::sequencesToCapture(const tpo_batch_t &request, const Batch &bucket) const {
  const char *reason = group.transport->whyNotCapturable();
  if (plan.isTraining() || std::ranges::any_of(plan.tensors, [](const plan::Tensor &tensor) {
        return tensor.shape.space == RowSpace::Single && tensor.shape.element != plan::DType::I32;
      }))
    reason = "padding would count towards its loss and gradients; launch it outside the graph";
  if (reason)
    throw Error(ErrorKind::Unsupported, "this launch cannot be captured in a CUDA graph: ", reason);
  return std::min(request.sequence_count + 1, bucket.tokens());
}

void Buckets::add(const tpo_batch_t &request, const Batch &bucket) {
  // There is no telling which of two graphs of one bucket a replay is for.
  const Limits given{request.sequence_count, request.logit_row_count};
  Limits &most = limits.try_emplace({bucket.tokens(), bucket.choosesLogits}, given).first->second;
  most = {std::min(most.sequences, given.sequences), std::min(most.logitRows, given.logitRows)};
}

void Buckets::clearPadding(plan::Tensor::Role role, const TensorTable &table,
                           const Batch &bucket) const {
  const auto own = bucket.shardRows.begin() + group.rank;
  const plan::Range shard{std::reduce(bucket.shardRows.begin(), own), *own};
  for (const int index : plan.tensorsWith(role)) {
    // Past its chosen rows, the head reads zeros.
    if (bucket.choosesLogits && bucket.head && index == bucket.head->logits)
      continue;
    const plan::Shape &shape = plan.tensors[index].shape;
    if (shape.space == RowSpace::Single)
      continue;
    const plan::Range rows =
        shape.space == RowSpace::Shard ? shard : plan::Range{0, bucket.tokens()};
    const int64_t bytes =
        rows.count * shape.columnsOn(group.rank, plan.tp) * plan.elementBytes(shape);
    group.device->clearPadding({table.address(index), static_cast<size_t>(bytes)}, rows,
                               tokenCount());
  }
}

void Buckets::check(int64_t bucketTokens, const tpo_batch_t &request, const Batch &batch) const {
  const auto found = limits.find({bucketTokens, batch.choosesLogits});
  if (found == limits.end() && limits.contains({bucketTokens, !batch.choosesLogits}))
    throw Error(ErrorKind::InvalidArgument, "the bucket of ", bucketTokens, " tokens was captured ",
                batch.choosesLogits ? "without" : "with", " logit_rows; replay it likewise");
  if (found == limits.end())
    throw Error(ErrorKind::InvalidArgument, "no launch of ", bucketTokens,
                " tokens has been captured; launch one on a capturing stream first");
  if (request.shard_rows)
    throw Error(ErrorKind::InvalidArgument,
                "a replay keeps the shards of its bucket; set shard_rows to NULL");
  const int64_t sequences = std::ssize(batch.sequenceStarts) - 1;
  const Limits most = found->second;
  if (batch.tokens() > bucketTokens || sequences > most.sequences)
    throw Error(ErrorKind::InvalidArgument, "the batch has ", batch.tokens(), " tokens in ",
                sequences, " sequences, but the bucket holds ", bucketTokens, " in ",
                most.sequences, "; replay a larger bucket, or launch the batch directly");
  if (request.logit_row_count > most.logitRows)
    throw Error(ErrorKind::InvalidArgument, "the batch has ", request.logit_row_count,
                " logit rows, but the bucket holds ", most.logitRows,
                "; replay a larger bucket, or launch the batch directly");
}

void Buckets::setTokens(int64_t tokens) const {
  const CounterValue count{tokenCount(), static_cast<uint32_t>(tokens)};
  group.device->writeCounters(plan::computeLane, {&count, 1});
}

} // namespace tpo::runtime
