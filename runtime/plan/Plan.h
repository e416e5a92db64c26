// A compiled model in memory. docs/plan-format.md describes the same thing as JSON.
#pragma once

#include "plan/Extent.h"
#include "plan/Graph.h"
#include "plan/Step.h"

#include <string>

namespace tpo::plan {

constexpr int maxRanks = 128;
/// Every buffer starts at a multiple of this.
constexpr int64_t bufferAlignmentBytes = 256;

enum class DType { BF16, F16, F32 };

constexpr int64_t byteSize(DType dtype) { return dtype == DType::F32 ? 4 : 2; }

/// Which rows a buffer holds, and in what order.
enum class RowSpace {
  Shard,  ///< This rank's own tokens.
  Tokens, ///< All tokens, in token order.
  Blocks, ///< All tokens, block by block; within a block, shard by shard.
  Inbox,  ///< tp - 1 slots of this rank's own tokens. Peer k's partial sum lands in slot k - 1.
};

/// A dense row-major activation whose columns are `parts` side by side.
struct Shape {
  RowSpace space = RowSpace::Tokens;
  std::vector<Extent> parts;

  [[nodiscard]] int64_t columnsOn(int rank, int tp) const;
  bool operator==(const Shape &) const = default;
};

/// A dense row-major matrix whose rows are `parts` stacked, such as Q, K and V. A vector has one
/// column.
struct WeightShape {
  std::vector<Extent> parts;
  Extent columns;

  [[nodiscard]] int64_t rowsOn(int rank, int tp) const;
  bool operator==(const WeightShape &) const = default;
};

struct Weight {
  /// The model's name for each part.
  std::vector<std::string> names;
  WeightShape shape;

  bool operator==(const Weight &) const = default;
};

enum class Arena {
  Scratch, ///< The caller's memory.
  Shared,  ///< The group's memory, which peers write to.
};

/// Memory that lives within one call of a function.
struct Buffer {
  Shape shape;
  Arena arena = Arena::Scratch;
  int64_t offsetBytes = 0;

  bool operator==(const Buffer &) const = default;
};

enum class Strategy { Serial, Chunked, Pipelined, Fused };

/// A function's schedule for one range of token counts.
struct Variant {
  /// Serves counts above the previous variant's limit, up to this one.
  int64_t maxTokens = 0;
  /// A label for reports. Nothing that reads steps depends on it.
  Strategy strategy = Strategy::Serial;
  /// Each shard is cut into blocks in these proportions...
  std::vector<int64_t> blocks = {1};
  /// ...at multiples of this many rows.
  int64_t rowAlignment = 1;
  std::vector<Buffer> buffers;
  std::vector<Step> steps;

  bool operator==(const Variant &) const = default;
};

struct Argument {
  /// In shard or token order.
  Shape shape;
  bool isResult = false;

  bool operator==(const Argument &) const = default;
};

/// A region, or an attention. Layers that look alike call the same function.
struct Function {
  std::string name;
  std::vector<Argument> arguments;
  std::vector<WeightShape> weights;
  /// By rising `maxTokens`; the last reaches the plan's capacity.
  std::vector<Variant> variants;

  [[nodiscard]] size_t variantIndexFor(int64_t tokens) const;
  /// False for a function with attention, which needs the whole batch at once.
  [[nodiscard]] bool isRowWise() const;
  bool operator==(const Function &) const = default;
};

/// An activation that passes between calls. It has room for the plan's capacity in rows.
struct Tensor {
  /// Inputs and outputs are the caller's, numbered in the order they are listed.
  enum class Role { Input, Output, Temporary };

  std::string name;
  Role role = Role::Temporary;
  Shape shape;
  /// Where a temporary lies in the scratch arena.
  int64_t offsetBytes = 0;

  bool operator==(const Tensor &) const = default;
};

struct Call {
  int function = 0;
  /// Indices into the plan's tensors and weights.
  std::vector<int> arguments;
  std::vector<int> weights;

  bool operator==(const Call &) const = default;
};

struct Plan {
  std::string model;
  std::string cluster;
  int tp = 1;
  DType dtype = DType::BF16;
  int64_t maxTokens = 0;
  /// The most rows of one shard that a region takes at a time; see `WindowCursor`.
  int64_t maxShardRows = 0;
  int64_t scratchBytes = 0;
  int64_t sharedBytes = 0;
  std::vector<Tensor> tensors;
  std::vector<Weight> weights;
  std::vector<Function> functions;
  std::vector<Call> calls;
  std::optional<Graph> reference;

  /// The rows that a buffer of `variant` has room for. For an inbox, the rows of one slot.
  [[nodiscard]] int64_t capacityRows(const Variant &variant, RowSpace space) const;
  /// Sizes on the widest rank, rounded up to the buffer alignment. Layouts are the same on all.
  [[nodiscard]] int64_t bytesOf(const Variant &variant, const Shape &shape) const;
  [[nodiscard]] int64_t bytesOf(const Tensor &tensor) const;
  [[nodiscard]] int64_t weightBytesOn(int rank) const;
  /// Indices of the tensors with this role, in order.
  [[nodiscard]] std::vector<int> tensorsWith(Tensor::Role role) const;

  bool operator==(const Plan &) const = default;
};

} // namespace tpo::plan
