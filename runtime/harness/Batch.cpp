#include "harness/Batch.h"

#include "harness/Model.h"
#include "support/Error.h"

#include <numeric>

namespace tpo::harness {

int64_t Batch::tokens() const { return std::reduce(lengths.begin(), lengths.end()); }

plan::Range Batch::shardOf(int rank, int tp) const {
  if (shardRows.empty())
    return plan::evenShare(tokens(), tp, rank);
  return {std::reduce(shardRows.begin(), shardRows.begin() + rank), shardRows[rank]};
}

plan::Range Batch::rowsOn(const plan::Shape &shape, int rank, int tp) const {
  if (shape.space == plan::RowSpace::Shard)
    return shardOf(rank, tp);
  return {0, shape.rowsIn(tokens(), /*shardRows=*/0)};
}

tpo_batch_t Batch::view() const {
  return {sizeof(tpo_batch_t), lengths.data(), std::ssize(lengths),
          shardRows.empty() ? nullptr : shardRows.data()};
}

void Batch::requireValidFor(const plan::Plan &plan) const {
  const auto isNegative = [](int64_t count) { return count < 0; };
  if (std::ranges::any_of(lengths, isNegative) || std::ranges::any_of(shardRows, isNegative))
    throw Error(ErrorKind::InvalidArgument, "a length or a shard is negative; give counts from 0");
  if (tokens() > plan.maxTokens)
    throw Error(ErrorKind::InvalidArgument, "the batch has ", tokens(),
                " tokens, over the plan's capacity of ", plan.maxTokens,
                "; split the batch, or compile with --max-tokens ", tokens());
  const std::optional<int64_t> positions = tokenLimitsOf(plan).positions;
  for (size_t index = 0; positions && index < lengths.size(); ++index)
    if (lengths[index] > *positions)
      throw Error(ErrorKind::InvalidArgument, "sequence ", index + 1, " has ", lengths[index],
                  " tokens, but the model has only ", *positions,
                  " positions; shorten it, or pass --truncate");
  if (shardRows.empty())
    return;
  if (std::ssize(shardRows) != plan.tp)
    throw Error(ErrorKind::InvalidArgument, "the plan has ", plan.tp,
                " ranks, but the shards name ", shardRows.size(),
                "; give one row count for each rank");
  if (const int64_t rows = std::reduce(shardRows.begin(), shardRows.end()); rows != tokens())
    throw Error(ErrorKind::InvalidArgument, "the shards add up to ", rows,
                " rows, but the batch has ", tokens(),
                " tokens; make them equal, or leave the shards out for an even split");
}

std::vector<plan::Range> columnsOn(const plan::Shape &shape, int rank, int tp) {
  std::vector<plan::Range> columns;
  int64_t partStart = 0;
  for (const plan::Extent &part : shape.parts) {
    const plan::Range local = part.on(rank, tp);
    columns.push_back({partStart + local.begin, local.count});
    partStart += part.size;
  }
  return columns;
}

} // namespace tpo::harness
