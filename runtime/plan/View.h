// How a step names its rows, its columns and its weights.
#pragma once

namespace tpo::plan {

/// "Block `block` of the shard `shard` ranks away."
struct Rows {
  /// Every block, so that one step takes the whole window. Rows that must lie back to back then do
  /// so in one order in all of the step's buffers: `allShards` in token order or in block order, or
  /// shard 0 in the rank's own. Not for a fused group, and of transfers only to a wide inbox.
  static constexpr int allBlocks = -1;
  /// The block's piece of every shard, in rank order.
  static constexpr int allShards = -1;
  /// In a send: the piece that belongs to the receiving rank.
  static constexpr int receiverShard = -2;

  int block = 0;
  int shard = allShards;

  bool operator==(const Rows &) const = default;
};

/// Columns of a buffer. `buffer` counts the function's arguments first, then the variant's buffers.
struct View {
  static constexpr int allParts = -1;
  /// The buffer of an operand that a launch leaves out.
  static constexpr int absent = -1;

  int buffer = 0;
  int part = allParts;

  [[nodiscard]] bool isPresent() const { return buffer != absent; }
  bool operator==(const View &) const = default;
};

/// An index into the function's weights.
using WeightIndex = int;

} // namespace tpo::plan
