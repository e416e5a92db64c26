#include "core/Batch.h"

#include "plan/Error.h"
#include "plan/Limits.h"
#include "transport/Digest.h"

namespace tpo::runtime {
namespace {

/// The rows of the shortest position table. Without one, as many as f32 angles can tell apart.
int64_t positionsOf(const plan::Plan &plan) {
  int64_t positions = plan::limits::tokens;
  for (const plan::Function &function : plan.functions)
    for (const plan::Variant &variant : function.variants)
      for (const plan::Step &step : variant.steps) {
        std::optional<plan::WeightIndex> table;
        if (const auto *embed = std::get_if<plan::Embed>(&step.operation); embed && !embed->ids)
          table = embed->table;
        if (const auto *grad = std::get_if<plan::EmbedGrad>(&step.operation); grad && !grad->ids)
          table = grad->table;
        if (table)
          positions = std::min(positions, function.weights[*table].parts.front().size);
      }
  return positions;
}

} // namespace

Batch::Batch(const plan::Plan &plan)
    : shardRows(plan.tp), maxTokens(plan.maxTokens), maxPositions(positionsOf(plan)) {
  sequenceStarts.reserve(maxTokens + 1);
  firstPositions.reserve(maxTokens);
}

void Batch::assign(const tpo_batch_t &batch) {
  assignSequences(batch);
  assignShards(batch);
}

void Batch::padTo(int64_t count) {
  if (count == tokens())
    return;
  sequenceStarts.push_back(static_cast<int32_t>(count));
  if (!firstPositions.empty())
    firstPositions.push_back(0);
}

uint64_t Batch::digest() const {
  return Digest().add(sequenceStarts).add(firstPositions).add(shardRows).value();
}

void Batch::assignSequences(const tpo_batch_t &batch) {
  if (batch.sequence_count < 0 || (batch.sequence_count > 0 && !batch.sequence_lengths))
    throw Error(ErrorKind::InvalidArgument, "the batch has sequence_count ", batch.sequence_count,
                " and no lengths to match");

  sequenceStarts.assign(1, 0);
  firstPositions.clear();
  for (int64_t index = 0; index < batch.sequence_count; ++index) {
    const int64_t length = batch.sequence_lengths[index];
    if (length < 0)
      throw Error(ErrorKind::InvalidArgument, "sequence ", index, " has negative length ", length);
    if (length > maxTokens - tokens())
      throw Error(ErrorKind::InvalidArgument, "sequence ", index, ", of ", length,
                  " tokens, takes the batch over the plan's capacity of ", maxTokens,
                  "; split the batch or compile with a larger --max-tokens");
    if (length == 0)
      continue;
    const int64_t first = batch.first_positions ? batch.first_positions[index] : 0;
    if (first < 0 || first > maxPositions - length)
      throw Error(ErrorKind::InvalidArgument, "sequence ", index, ", of ", length,
                  " tokens from position ", first, ", leaves the model's ", maxPositions,
                  " positions; shorten it");
    sequenceStarts.push_back(static_cast<int32_t>(tokens() + length));
    firstPositions.push_back(static_cast<int32_t>(first));
  }
  if (std::ranges::all_of(firstPositions, [](int32_t first) { return first == 0; }))
    firstPositions.clear();
}

void Batch::assignShards(const tpo_batch_t &batch) {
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
