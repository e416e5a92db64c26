#include "core/Batch.h"

#include "plan/Error.h"

namespace tpo::runtime {

Batch::Batch(const plan::Plan &plan) : shardRows(plan.tp), maxTokens(plan.maxTokens) {
  sequenceStarts.reserve(maxTokens + 1);
}

void Batch::assign(const tpo_batch_t &batch) {
  if (batch.sequence_count < 0 || (batch.sequence_count > 0 && !batch.sequence_lengths))
    throw Error(ErrorKind::InvalidArgument, "the batch has sequence_count ", batch.sequence_count,
                " and no lengths to match");

  sequenceStarts.assign(1, 0);
  for (int64_t index = 0; index < batch.sequence_count; ++index) {
    const int64_t length = batch.sequence_lengths[index];
    if (length < 0)
      throw Error(ErrorKind::InvalidArgument, "sequence ", index, " has negative length ", length);
    if (length > maxTokens - tokens())
      throw Error(ErrorKind::InvalidArgument, "sequence ", index, ", of ", length,
                  " tokens, takes the batch over the plan's capacity of ", maxTokens,
                  "; split the batch or compile with a larger --max-tokens");
    if (length > 0)
      sequenceStarts.push_back(static_cast<int32_t>(tokens() + length));
  }

  const auto tp = static_cast<int>(shardRows.size());
  int64_t total = 0;
  for (int rank = 0; rank < tp; ++rank) {
    const int64_t rows =
        batch.shard_rows ? batch.shard_rows[rank] : plan::evenShare(tokens(), tp, rank).count;
    if (rows < 0 || rows > maxTokens)
      throw Error(ErrorKind::InvalidArgument, "rank ", rank, "'s shard has ", rows,
                  " rows, but the batch has ", tokens(), " tokens");
    shardRows[rank] = rows;
    total += rows;
  }
  if (total != tokens())
    throw Error(ErrorKind::InvalidArgument, "the shards add up to ", total,
                " rows, but the batch has ", tokens(), " tokens");
}

} // namespace tpo::runtime
