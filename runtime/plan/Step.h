// The steps of a schedule. Every rank runs the same steps, so ranks are named by distance: peer k
// is rank (me + k) mod tp.
#pragma once

#include <cstdint>
#include <optional>
#include <variant>
#include <vector>

namespace tpo::plan {

/// "Block `block` of the shard `shard` ranks away."
struct Rows {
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

  int buffer = 0;
  int part = allParts;

  bool operator==(const View &) const = default;
};

/// An index into the function's weights.
using WeightIndex = int;

/// output = input * weight^T + bias
///
/// A GEMM and those that join it form a fused group: one persistent kernel, launched where the
/// first member is listed or, with gates on a shared GPU, where the last is. A later member's
/// `after` edge becomes a gate that the kernel waits at, and an edge from a member but the last
/// becomes an announcement that the kernel makes. A member starts after the gates of all earlier
/// members, and counts as ended when all earlier ones have; but it may start before they end.
/// Running the members one by one is also correct.
struct Gemm {
  static constexpr int maxGroupSize = 16;

  View input;
  WeightIndex weight = 0;
  std::optional<WeightIndex> bias;
  View output;
  /// Joins the previous step of its lane, a GEMM that differs only in its rows.
  bool joinsPrevious = false;
  /// On a group's first member: the SMs that its kernel leaves to the steps that it waits for.
  int spareSms = 0;

  bool operator==(const Gemm &) const = default;
};

/// x / sqrt(mean(x^2) + epsilon) * weight
struct RmsNorm {
  WeightIndex weight = 0;
  double epsilon = 0;

  bool operator==(const RmsNorm &) const = default;
};

/// One pass that computes sum = input + bias + residual in f32, rounds it to the plan's type, and
/// normalises it. With an `inbox` this is the reduce step: `input` is this rank's partial sum, and
/// all ranks' partial sums are added in rank order before the bias.
struct Combine {
  View input;
  std::optional<int> inbox;
  std::optional<WeightIndex> bias;
  std::optional<View> residual;
  std::optional<View> sum;
  /// `norm` and `normed` come together. At least one of `sum` and `normed` is present.
  std::optional<RmsNorm> norm;
  std::optional<View> normed;

  bool operator==(const Combine &) const = default;
};

enum class Activation { Silu, Gelu, GeluTanh, Relu };

/// output = function(input) * multiplier
struct Activate {
  Activation function = Activation::Silu;
  View input;
  std::optional<View> multiplier;
  View output;

  bool operator==(const Activate &) const = default;
};

/// Moves up to three tensors head by head, such as Q, K and V. On the way it can normalise each
/// head, then rotate it by the token's position (element i pairs with i + headDim / 2).
/// All inputs are parts of one buffer; all outputs are arguments, or all are not, of one row space.
struct Heads {
  struct Section {
    View input;
    std::optional<RmsNorm> norm;
    std::optional<double> rotaryBase;
    View output;

    bool operator==(const Section &) const = default;
  };
  static constexpr int maxSections = 3;

  int64_t headDim = 0;
  std::vector<Section> sections;

  bool operator==(const Heads &) const = default;
};

/// Moves rows between buffers of any two row spaces.
struct Copy {
  View input;
  View output;

  bool operator==(const Copy &) const = default;
};

/// Causal grouped-query attention over packed sequences, scaled by 1 / sqrt(headDim). Its views
/// are arguments in token order.
struct Attention {
  View query;
  View key;
  View value;
  View output;
  int64_t headDim = 0;
  /// A token sees this many tokens, itself included. 0 is no limit.
  int64_t window = 0;

  bool operator==(const Attention &) const = default;
};

/// One batch of copies into the peers' `destination`, a shared buffer. To an inbox go the
/// receiver's rows (`Rows::receiverShard`); to any other buffer go the sender's own (shard 0).
struct Send {
  int source = 0;
  int destination = 0;
  std::vector<int> peers;

  bool operator==(const Send &) const = default;
};

/// Tells each peer that everything before this step on its lane is done. A variant raises a flag
/// at most once for each peer.
struct Signal {
  int flag = 0;
  std::vector<int> peers;

  bool operator==(const Signal &) const = default;
};

/// Holds the lane until each of these peers has raised `flag` for this rank.
struct Wait {
  int flag = 0;
  std::vector<int> peers;

  bool operator==(const Wait &) const = default;
};

enum class CollectiveKind { AllGather, ReduceScatter };

/// A whole collective: a barrier, a send to every peer, and a second barrier. It only moves rows.
/// An all-gather works in place (`source` is `destination`, rows are shard 0); a reduce-scatter
/// fills an inbox (rows are `Rows::receiverShard`) for a later reduce step.
struct Collective {
  CollectiveKind kind = CollectiveKind::AllGather;
  int source = 0;
  int destination = 0;

  bool operator==(const Collective &) const = default;
};

using Operation =
    std::variant<Gemm, Combine, Activate, Heads, Copy, Attention, Send, Signal, Wait, Collective>;

/// The caller's stream. GEMMs, attention and whole collectives run here, and nowhere else.
constexpr int computeLane = 0;
constexpr int maxLanes = 4;

/// Steps are listed in the order the host enqueues them, and a lane runs its own in that order.
/// All lanes start after the previous call has ended, and a call ends when all its lanes have.
struct Step {
  Operation operation;
  /// Signals and waits have no rows, and leave the default.
  Rows rows;
  int lane = computeLane;
  /// Earlier steps, on other lanes, that must finish first.
  std::vector<int> after;

  bool operator==(const Step &) const = default;
};

/// Builds a visitor for `std::visit` from lambdas.
template <typename... Cases>
struct Overloaded : Cases... {
  using Cases::operator()...;
};
template <typename... Cases>
Overloaded(Cases...) -> Overloaded<Cases...>;

} // namespace tpo::plan
