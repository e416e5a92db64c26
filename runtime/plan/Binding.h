#pragma once

#include "plan/Window.h"

namespace tpo::plan {

/// The rows that one shard gives to one block.
struct Piece {
  int block = 0;
  /// The owning rank.
  int owner = 0;
  /// Which tokens of the batch these are.
  Range tokens;
};

/// One copy of a send or a collective: whole rows, from this rank's buffer to a peer's.
struct Transfer {
  int receiver = 0;
  int64_t rows = 0;
  int64_t sourceRow = 0;
  int64_t destinationRow = 0;
};

/// Turns a variant's symbolic rows into numbers, for one rank and one window. The checker, the
/// simulator and the executor all read steps through it. It allocates nothing.
class Binding {
public:
  Binding(const Plan &plan, const Function &function, const Variant &variant, const Window &window,
          int rank)
      : plan(plan), function(function), variant(variant), window(window), rank(rank) {}

  [[nodiscard]] int peerRank(int distance) const { return (rank + distance) % plan.tp; }
  [[nodiscard]] bool isArgument(int buffer) const {
    return static_cast<size_t>(buffer) < function.arguments.size();
  }
  /// The variant's buffer behind an index that is not an argument.
  [[nodiscard]] const Buffer &localBuffer(int buffer) const {
    return variant.buffers[buffer - function.arguments.size()];
  }
  [[nodiscard]] const Shape &shapeOf(int buffer) const;
  /// Elements from one row of the buffer to the next.
  [[nodiscard]] int64_t pitchOf(int buffer) const;
  [[nodiscard]] int64_t rowBytes(int buffer) const;
  [[nodiscard]] Range columnsOf(View view) const;

  /// How many of a shard's rows come before `block`.
  [[nodiscard]] int64_t rowsBefore(int block, int owner) const;
  [[nodiscard]] Piece piece(int block, int owner) const;
  /// Calls `visit(piece)` for each piece of `rows`, in block order, empty ones included.
  template <typename Visit>
  void forEachPiece(Rows rows, Visit &&visit) const {
    const bool isOneBlock = rows.block != Rows::allBlocks;
    const int end = isOneBlock ? rows.block + 1 : static_cast<int>(variant.blocks.size());
    for (int block = isOneBlock ? rows.block : 0; block < end; ++block) {
      if (rows.shard != Rows::allShards)
        visit(piece(block, peerRank(rows.shard)));
      else
        for (int owner = 0; owner < plan.tp; ++owner)
          visit(piece(block, owner));
    }
  }
  [[nodiscard]] int64_t rowCount(Rows rows) const;

  /// Where the window starts in a buffer. Arguments span the batch, and a variant's own buffers
  /// only the window; from this row on, all buffers of one row space are laid out alike.
  [[nodiscard]] int64_t windowRow(int buffer) const;
  /// Where a piece starts in a buffer. For an inbox, where it starts in the first slot.
  [[nodiscard]] int64_t rowOf(int buffer, const Piece &piece) const;
  /// Where `rows` start in a buffer that holds them back to back.
  [[nodiscard]] int64_t firstRow(int buffer, Rows rows) const;
  /// The first row of the inbox slot that the peer `distance` away fills.
  [[nodiscard]] int64_t slotRow(int inbox, int distance) const;
  /// The copy that carries `rows` of `source` to `destination` on the peer `distance` away.
  [[nodiscard]] Transfer transfer(Rows rows, int source, int destination, int distance) const;

  const Plan &plan;
  const Function &function;
  const Variant &variant;
  const Window &window;
  const int rank;

private:
  /// How many of the window's rows come before that piece.
  [[nodiscard]] int64_t rowInBlockOrder(int block, int owner) const;
};

} // namespace tpo::plan
