#include "plan/Binding.h"

#include <numeric>

namespace tpo::plan {

const Shape &Binding::shapeOf(int buffer) const {
  return isArgument(buffer) ? function.arguments[buffer].shape : localBuffer(buffer).shape;
}

int64_t Binding::pitchOf(int buffer) const { return shapeOf(buffer).columnsOn(rank, plan.tp); }

int64_t Binding::rowBytes(int buffer) const {
  return pitchOf(buffer) * plan.elementBytes(shapeOf(buffer));
}

Range Binding::columnsOf(View view) const {
  if (view.part == View::allParts)
    return {0, pitchOf(view.buffer)};
  Range columns;
  for (int part = 0; part <= view.part; ++part)
    columns = {columns.end(), shapeOf(view.buffer).parts[part].on(rank, plan.tp).count};
  // An interleaved part begins in the first group.
  return {columns.begin / shapeOf(view.buffer).groups, columns.count};
}

int64_t Binding::rowsBefore(int block, int owner) const {
  const int64_t rows = window.shards[owner].count;
  const auto &shares = variant.blocks;
  if (block == 0)
    return 0;
  if (static_cast<size_t>(block) == shares.size())
    return rows;
  const int64_t before = std::accumulate(shares.begin(), shares.begin() + block, int64_t{0});
  const int64_t total = std::accumulate(shares.begin() + block, shares.end(), before);
  const int64_t grain = total * variant.rowAlignment;
  return std::min(rows, ((rows * before) + (grain / 2)) / grain * variant.rowAlignment);
}

Piece Binding::piece(int block, int owner) const {
  const int64_t begin = rowsBefore(block, owner);
  int64_t token = window.tokens.begin;
  if (plan.isFlowing) {
    token += rowInBlockOrder(block, owner);
  } else {
    token += begin;
    for (int earlier = 0; earlier < owner; ++earlier)
      token += window.shards[earlier].count;
  }
  return {block, owner, {token, rowsBefore(block + 1, owner) - begin}};
}

int64_t Binding::rowInBlockOrder(int block, int owner) const {
  int64_t row = 0;
  int64_t rows = 0;
  for (int each = 0; each < plan.tp; ++each) {
    // Shards of one size are cut alike, and the executor asks this for every copy.
    if (each == 0 || each == owner || window.shards[each].count != window.shards[each - 1].count)
      rows = rowsBefore(block + (each < owner ? 1 : 0), each);
    row += rows;
  }
  return row;
}

int64_t Binding::rowCount(Rows rows) const {
  const auto countOf = [&](int owner) {
    return rows.block == Rows::allBlocks
               ? window.shards[owner].count
               : rowsBefore(rows.block + 1, owner) - rowsBefore(rows.block, owner);
  };
  if (rows.shard != Rows::allShards)
    return countOf(peerRank(rows.shard));
  int64_t total = 0;
  int64_t count = 0;
  for (int owner = 0; owner < plan.tp; ++owner) {
    // Shards of one size are cut alike, and the simulator asks this for every step.
    if (owner == 0 || window.shards[owner].count != window.shards[owner - 1].count)
      count = countOf(owner);
    total += count;
  }
  return total;
}

int64_t Binding::windowRow(int buffer) const {
  const RowSpace space = shapeOf(buffer).space;
  if (!isArgument(buffer) || space == RowSpace::Single)
    return 0;
  return space == RowSpace::Shard ? window.shards[rank].begin : window.tokens.begin;
}

int64_t Binding::rowOf(int buffer, const Piece &piece) const {
  switch (shapeOf(buffer).space) {
  case RowSpace::Single:
    return 0;
  case RowSpace::Shard:
  case RowSpace::Inbox:
    // As the piece's owner sees it, so that the answer is the same on every rank.
    return rowsBefore(piece.block, piece.owner) +
           (isArgument(buffer) ? window.shards[piece.owner].begin : 0);
  case RowSpace::Tokens:
    return windowRow(buffer) + piece.tokens.begin - window.tokens.begin;
  case RowSpace::Blocks:
  case RowSpace::WideInbox:
    break;
  }
  return windowRow(buffer) + rowInBlockOrder(piece.block, piece.owner);
}

int64_t Binding::firstRow(int buffer, Rows rows) const {
  return rowOf(buffer, piece(rows.block == Rows::allBlocks ? 0 : rows.block,
                             rows.shard == Rows::allShards ? 0 : peerRank(rows.shard)));
}

int64_t Binding::slotRow(int inbox, int distance) const {
  return (distance - 1) * plan.capacityRows(variant, shapeOf(inbox).space);
}

Transfer Binding::transfer(Rows rows, int source, int destination, int distance) const {
  const Rows sent{rows.block, rows.shard == Rows::receiverShard ? distance : rows.shard};
  const int64_t slot =
      isInbox(shapeOf(destination).space) ? slotRow(destination, plan.tp - distance) : 0;
  return {peerRank(distance), rowCount(sent), firstRow(source, sent),
          firstRow(destination, sent) + slot};
}

} // namespace tpo::plan
