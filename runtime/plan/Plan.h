// A compiled model in memory. docs/plan-format.md describes the same thing as JSON.
#pragma once

#include "plan/Extent.h"
#include "plan/Gemm.h"
#include "plan/Graph.h"
#include "plan/Strategies.h"

#include <string>

namespace tpo::plan {

constexpr int maxRanks = 128;
/// Every buffer starts at a multiple of this.
constexpr int64_t bufferAlignmentBytes = 256;

constexpr int64_t alignBuffer(int64_t bytes) {
  return (bytes + bufferAlignmentBytes - 1) / bufferAlignmentBytes * bufferAlignmentBytes;
}

/// Which rows a buffer holds, and in what order.
enum class RowSpace {
  Shard,     ///< This rank's own tokens.
  Tokens,    ///< All tokens, in token order.
  Blocks,    ///< All tokens, window by window, then block by block, then shard by shard.
  Inbox,     ///< tp - 1 slots of this rank's own tokens. Peer k's partial sum lands in slot k - 1.
  Single,    ///< One row, the same on all ranks. Only for arguments and tensors.
  WideInbox, ///< As `Inbox`, but a slot has all of the window's tokens, in block order.
};
constexpr auto namesOf(RowSpace /*tag*/) {
  return std::array{"shard", "tokens", "blocks", "inbox", "single", "wide_inbox"};
}

constexpr bool isInbox(RowSpace space) {
  return space == RowSpace::Inbox || space == RowSpace::WideInbox;
}

/// A dense row-major activation whose columns are `parts` side by side.
struct Shape {
  RowSpace space = RowSpace::Tokens;
  std::vector<Extent> parts;
  /// The plan's `dtype` by default.
  std::optional<DType> element;
  /// With more than one, the parts are interleaved: a rank's columns come in this many groups, each
  /// with an equal share of every part. Only a kernel that goes head by head can take one part.
  int64_t groups = 1;

  [[nodiscard]] int64_t columnsOn(int rank, int tp) const;
  /// The rows of a tensor of this shape, on a rank that owns `shardRows` of a batch's `tokens`.
  [[nodiscard]] int64_t rowsIn(int64_t tokens, int64_t shardRows) const;
  bool operator==(const Shape &) const = default;
};

/// A dense row-major matrix whose rows are `parts` stacked, such as Q, K and V. A vector has one
/// column.
struct WeightShape {
  std::vector<Extent> parts;
  Extent columns;
  /// As in `Shape`, for a rank's rows.
  int64_t groups = 1;
  std::optional<DType> element;

  [[nodiscard]] int64_t rowsOn(int rank, int tp) const;
  bool operator==(const WeightShape &) const = default;
};

/// Where a checkpoint keeps a part of a weight. Rows are counted after transposing.
struct WeightSource {
  std::string tensor;
  /// The part is the rows from `firstRow` on, of the tensor's `storedRows`.
  int64_t firstRow = 0;
  int64_t storedRows = 0;
  bool isTransposed = false;

  bool operator==(const WeightSource &) const = default;
};

/// A weight that is tied to another is one `Weight`, which several calls use.
struct Weight {
  /// The model's name for each part.
  std::vector<std::string> names;
  WeightShape shape;
  Gradient gradient = Gradient::None;
  /// One for each part; or none, if a checkpoint has each part as it is, under its name.
  std::vector<WeightSource> sources;

  bool operator==(const Weight &) const = default;
};

enum class Arena {
  Scratch, ///< The caller's memory.
  Shared,  ///< The group's memory, which peers write to.
};
constexpr auto namesOf(Arena /*tag*/) { return std::array{"scratch", "shared"}; }

/// Memory that lives within one call of a function.
struct Buffer {
  Shape shape;
  Arena arena = Arena::Scratch;
  int64_t offsetBytes = 0;

  bool operator==(const Buffer &) const = default;
};

/// A function's schedule for one range of token counts.
struct Variant {
  /// Serves counts above the previous variant's limit, up to this one.
  int64_t maxTokens = 0;
  /// A label for reports. Nothing that reads steps depends on it.
  std::string strategy = strategies::serial;
  /// Each shard is cut into blocks in these proportions...
  std::vector<int64_t> blocks = {1};
  /// ...at multiples of this many rows.
  int64_t rowAlignment = 1;
  std::vector<Buffer> buffers;
  std::vector<Step> steps;

  bool operator==(const Variant &) const = default;
};

struct Argument {
  /// In any row space but an inbox's.
  Shape shape;
  bool isResult = false;

  bool operator==(const Argument &) const = default;
};

/// A region, an attention, or the sum of the losses. Layers that look alike call the same function.
struct Function {
  std::string name;
  std::vector<Argument> arguments;
  std::vector<WeightShape> weights;
  /// By rising `maxTokens`; the last reaches the plan's capacity.
  std::vector<Variant> variants;
  /// What a trial compares `variants` with, and may fall back to. Empty if those are serial too.
  std::vector<Variant> serialVariants;

  [[nodiscard]] size_t variantIndexFor(int64_t tokens) const;
  /// False for a function with a kernel that takes the whole batch at once. Its arguments are in
  /// token order, or `Single`.
  [[nodiscard]] bool isRowWise() const;
  bool operator==(const Function &) const = default;
};

/// An activation that passes between calls.
///
/// A temporary or a saved tensor may be in block order. All functions that take it must then cut
/// rows alike: their variants agree in `maxTokens`, `blocks` and `rowAlignment`.
struct Tensor {
  /// Tensors of the caller's are numbered within their role, in the order they are listed.
  enum class Role {
    Input,          ///< The caller's. Both passes may read it.
    Output,         ///< The caller's. The forward pass writes it, and both may read it.
    Temporary,      ///< In the scratch arena, with room for the capacity. It lives within one pass.
    Saved,          ///< From the forward pass to the backward, in the caller's saved arena.
    OutputGradient, ///< The caller's, read by the backward pass. See `gradientName`.
    InputGradient,  ///< The caller's, written by the backward pass. See `gradientName`.
  };

  std::string name;
  Role role = Role::Temporary;
  Shape shape;
  /// Where a temporary lies in the scratch arena.
  int64_t offsetBytes = 0;

  bool operator==(const Tensor &) const = default;
};
constexpr auto namesOf(Tensor::Role /*tag*/) {
  return std::array{"input", "output", "temporary", "saved", "output_gradient", "input_gradient"};
}

/// What the gradient of an input or an output is called. It has the same shape.
inline std::string gradientName(const std::string &name) { return "grad." + name; }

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
  /// The forward pass.
  std::vector<Call> calls;
  std::optional<Graph> reference;
  /// Empty for inference.
  std::vector<Call> backwardCalls;
  /// Attention's gradient must give the same bits on every run, as all other steps always do, and
  /// partial sums are added in rank order on every transport.
  bool isDeterministic = false;
  std::vector<GemmChoice> gemmChoices;
  /// The user named the strategy, so a trial replaces it only if its results are wrong.
  bool isStrategyForced = false;
  /// At most one: a second program for the same weights and the same tensors of the caller's.
  std::vector<Plan> flows;
  /// True of that program alone. Its blocks are runs of consecutive tokens, so token order is block
  /// order, and a shard is a rank's pieces of them. Its shards are always even.
  bool isFlowing = false;
  /// The token counts for which a flowing program takes the place of its plan's regions, rising.
  std::vector<Range> servedTokens;

  [[nodiscard]] bool isTraining() const { return !backwardCalls.empty(); }
  /// Of a `Shape` or a `WeightShape`.
  [[nodiscard]] DType elementOf(const auto &shape) const { return shape.element.value_or(dtype); }
  [[nodiscard]] int64_t elementBytes(const auto &shape) const { return byteSize(elementOf(shape)); }
  /// The rows that a buffer of `variant` has room for. For an inbox, the rows of one slot.
  [[nodiscard]] int64_t capacityRows(const Variant &variant, RowSpace space) const;
  /// Sizes on the widest rank, rounded up to the buffer alignment. Layouts are the same on all.
  [[nodiscard]] int64_t bytesOf(const Variant &variant, const Shape &shape) const;
  /// At the plan's capacity; and in a batch of `tokens`, of which the rank owns `shardRows`.
  [[nodiscard]] int64_t bytesOf(const Tensor &tensor) const;
  [[nodiscard]] int64_t bytesOf(const Tensor &tensor, int64_t tokens, int64_t shardRows) const;
  [[nodiscard]] int64_t weightBytesOn(int rank) const;
  /// Of the weights that are not frozen.
  [[nodiscard]] int64_t gradientBytesOn(int rank) const;
  /// Indices of the tensors with this role, in order.
  [[nodiscard]] std::vector<int> tensorsWith(Tensor::Role role) const;

  bool operator==(const Plan &) const;
};

/// The size of the saved arena for a batch of `tokens`, on a rank that owns `shardRows` of them.
/// Saved tensors lie back to back in the order they are listed, each taking `Plan::bytesOf`.
int64_t savedBytes(const Plan &plan, int64_t tokens, int64_t shardRows);

struct ArenaBytes {
  int64_t scratch = 0;
  int64_t shared = 0;
};

/// The least that the arenas must have for the executor to add up the `Gradient::Summed` parts. It
/// does so when nothing else is live, so this is a floor on their sizes, not an addition. Reads
/// only `tp` and `weights`.
ArenaBytes gradientSumBytes(const Plan &plan);

} // namespace tpo::plan
