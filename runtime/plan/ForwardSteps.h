// The kernels of a forward pass.
//
// Most need a step's rows back to back in each view. Those marked "Takes runs" get a list of row
// runs instead, so their input and their output may be in different row spaces. With one block,
// token order and block order count as one row space.
//
// `ids` and `labels` are always whole arguments in token order, of one I32 column.
#pragma once

#include "plan/Rotary.h"
#include "plan/View.h"

#include <optional>

namespace tpo::plan {

enum class Activation { Silu, Gelu, GeluTanh, Relu };

/// The label of a token that adds nothing to the loss.
constexpr int32_t ignoredLabel = -100;

/// output = input * weight^T + bias
///
/// A GEMM and those that join it form a fused group: one persistent kernel. A later member's
/// `after` edge becomes an in-kernel wait, which spins on a counter, and an edge from a member but
/// the last becomes an announcement that the kernel makes. A member starts after the waits of all
/// earlier members, and counts as ended when all earlier ones have; but it may start before they
/// end.
///
/// A group whose members differ in more than their rows is a persistent multi-GEMM kernel, and they
/// are its stages. Stages that touch the same memory keep their order. A gated activation between
/// two stages runs in the epilogue of the first. Running the steps of any group one by one is also
/// correct.
struct Gemm {
  static constexpr int maxGroupSize = 16;

  View input;
  WeightIndex weight = 0;
  std::optional<WeightIndex> bias;
  View output;
  /// Joins the previous GEMM of its lane.
  bool joinsPrevious = false;
  /// On a group's first member: the SMs that its kernel leaves to the steps that it waits for.
  int spareSms = 0;
  /// output = input * weight, which is the gradient of a layer's input. It has no bias, and is in
  /// no fused group.
  bool transposesWeight = false;

  bool operator==(const Gemm &) const = default;
};

/// x / sqrt(mean(x^2) + epsilon) * weight + bias
struct RmsNorm {
  WeightIndex weight = 0;
  double epsilon = 0;
  /// x has its mean subtracted first, which makes this a LayerNorm. A head's norm has neither
  /// this nor a bias.
  bool isCentered = false;
  std::optional<WeightIndex> bias;

  bool operator==(const RmsNorm &) const = default;
};

/// One pass that computes sum = input + bias + residual in f32, rounds it to the plan's type, and
/// normalises it. With an `inbox` this is the reduce step: `input` is this rank's partial sum, and
/// all ranks' partial sums are added in rank order before the bias. An `Inbox` serves the rank's
/// own rows, and a `WideInbox` any.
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
/// All inputs are in one row space, and so are all outputs. Takes runs.
struct Heads {
  struct Section {
    View input;
    std::optional<RmsNorm> norm;
    std::optional<double> rotaryBase;
    View output;
    /// Only with a `rotaryBase`.
    RotaryScaling scaling;

    bool operator==(const Section &) const = default;
  };
  static constexpr int maxSections = 3;

  int64_t headDim = 0;
  std::vector<Section> sections;

  bool operator==(const Heads &) const = default;
};

/// Moves rows between buffers of any two row spaces. Takes runs.
struct Copy {
  View input;
  View output;

  bool operator==(const Copy &) const = default;
};

/// Causal grouped-query attention over packed sequences, scaled by 1 / sqrt(headDim). Its views
/// are arguments in token order, and its function takes the whole batch at once.
struct Attention {
  View query;
  View key;
  View value;
  View output;
  int64_t headDim = 0;
  /// A token sees this many tokens, itself included. 0 is no limit.
  int64_t window = 0;
  /// Written for `AttentionGrad`. F32, with one column for each query head: the natural-log
  /// logsumexp of the scaled scores.
  std::optional<View> stats;

  bool operator==(const Attention &) const = default;
};

/// Looks up a row of `table`, a weight of one part, for each token. Takes runs.
///
/// With `ids`, the table's rows may be split by vocabulary. Ids that other ranks hold then give
/// zeros, so the output is a partial sum. An id outside the vocabulary gives NaN. Without `ids`,
/// the table is whole on every rank, and the token's position picks the row.
struct Embed {
  std::optional<View> ids;
  WeightIndex table = 0;
  View output;

  bool operator==(const Embed &) const = default;
};

/// What this rank's columns of the logits give to the loss. For each row, `stats` gets two F32:
/// the logsumexp of those columns, and the label's logit or, if the label is not among them, 0.
/// Takes runs.
struct LogitStats {
  /// One part, whose extent is the vocabulary.
  View logits;
  View labels;
  View stats;

  bool operator==(const LogitStats &) const = default;
};

/// Merges all ranks' `LogitStats` in rank order. For each row, `result` gets two F32: the logsumexp
/// over the vocabulary, and the token's loss. That is 0 for an ignored label, and NaN for any other
/// label outside the vocabulary. Takes runs.
struct Loss {
  /// With an inbox: in block order, or in token order if the variant has one block.
  View stats;
  /// A `WideInbox` with the peers' stats. Absent only if every rank has the whole vocabulary.
  std::optional<int> inbox;
  View labels;
  int64_t vocabularySize = 0;
  View result;

  bool operator==(const Loss &) const = default;
};

/// Adds up the results of `Loss` in a fixed order. `totals` is a `Single` row of two F32: the sum
/// of the losses, and the count of labels that are not ignored. Like attention, it works on
/// arguments, and its function takes the whole batch at once.
struct LossSum {
  View losses;
  View labels;
  View totals;

  bool operator==(const LossSum &) const = default;
};

} // namespace tpo::plan
