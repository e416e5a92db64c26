#include "executor/Batch.h"

#include "kernels/embed/Embed.h"
#include "plan/Limits.h"
#include "support/Digest.h"
#include "support/Error.h"

namespace tpo::runtime {

int64_t positionsOf(const plan::Plan &plan) {
  int64_t positions = plan::limits::tokens;
  for (const plan::Function &function : plan.functions)
    for (const plan::Variant &variant : function.variants)
      for (const plan::Step &step : variant.steps) {
        const auto lowerFor = [&](const auto &kernel) {
          const plan::Launch *launch = launchOf(kernel, step.operation);
          if (launch && !launch->has(kernel.ids))
            positions =
                std::min(positions, function.weights[(*launch)[kernel.table]].parts[0].size);
        };
        lowerFor(kernels::embed);
        lowerFor(kernels::embedGrad);
      }
  for (const plan::Plan &flow : plan.flows)
    positions = std::min(positions, positionsOf(flow));
  return positions;
}

Batch::Batch(const plan::Plan &plan)
    : shardRows(plan.tp), logitShardRows(plan.tp), head(plan::findHead(plan)),
      maxTokens(plan.maxTokens), maxPositions(positionsOf(plan)) {
  logitRows.reserve(head ? maxTokens : 0);
  sequenceStarts.reserve(maxTokens + 1);
  firstPositions.reserve(maxTokens);
}

void Batch::assign(const tpo_batch_t &batch) {
  assignSequences(batch);
  assignShards(batch);
  assignLogitRows(batch);
}

void Batch::padTo(int64_t count) {
  if (count == tokens())
    return;
  sequenceStarts.push_back(static_cast<int32_t>(count));
  if (!firstPositions.empty())
    firstPositions.push_back(0);
}

int64_t Batch::rowsOf(const plan::Plan &plan, int tensor, int rank) const {
  if (choosesLogits && head && tensor == head->logits)
    return std::ssize(logitRows);
  return plan.tensors[tensor].shape.rowsIn(tokens(), shardRows[rank]);
}

uint64_t Batch::digest() const {
  Digest digest = Digest().add(sequenceStarts).add(firstPositions).add(shardRows);
  return (choosesLogits ? digest.add(logitRows) : digest).value();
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

void Batch::assignLogitRows(const tpo_batch_t &batch) {
  choosesLogits = batch.chooses_logits != 0;
  logitRows.clear();
  if (batch.logit_row_count < 0 || (batch.logit_row_count > 0 && !batch.logit_rows))
    throw Error(ErrorKind::InvalidArgument, "the batch has logit_row_count ", batch.logit_row_count,
                " and no rows to match");
  if (!choosesLogits && batch.logit_row_count > 0)
    throw Error(ErrorKind::InvalidArgument, "the batch has logit_rows; set chooses_logits too");
  if (!choosesLogits)
    return;
  if (!head)
    throw Error(ErrorKind::InvalidArgument, "the batch chooses logits, but the plan has none to ",
                "choose from; compile it for inference, with the model's head");
  for (const int64_t row : std::span(batch.logit_rows, batch.logit_row_count)) {
    if (row < 0 || row >= tokens())
      throw Error(ErrorKind::InvalidArgument, "logit row ", row, " is not among the batch's ",
                  tokens(), " tokens; count them from 0, across all sequences");
    if (!logitRows.empty() && row <= logitRows.back())
      throw Error(ErrorKind::InvalidArgument, "logit row ", row, " follows row ", logitRows.back(),
                  "; list each once, in rising order");
    logitRows.push_back(static_cast<int32_t>(row));
  }
  const auto tp = static_cast<int>(logitShardRows.size());
  for (int rank = 0; rank < tp; ++rank)
    logitShardRows[rank] = plan::evenShare(batch.logit_row_count, tp, rank).count;
}

} // namespace tpo::runtime
