// The kernels that only a backward pass has. ForwardSteps.h explains "Takes runs", `ids` and
// `labels`.
//
// `xGrad` is the gradient of the forward step's `x`. The gradient of a weight is the caller's f32
// array, which a step adds to in an order that is the same on every run. Two steps that add to one
// gradient must be ordered, as if they wrote the same memory.
#pragma once

#include "plan/ForwardSteps.h"

namespace tpo::plan {

/// logitsGrad = (softmax(logits) - onehot(label)) * scale, on this rank's columns. A row whose
/// label is ignored gets zeros, and one with any other label outside the vocabulary gets NaN.
/// Takes runs.
struct LossGrad {
  /// One part, whose extent is the vocabulary.
  View logits;
  View labels;
  /// The result of `Loss`, as an argument in token order.
  View losses;
  /// The gradient of `LossSum`'s totals: a `Single` row of two F32, of which the first is read.
  View scale;
  View logitsGrad;

  bool operator==(const LossGrad &) const = default;
};

/// The weight's gradient += outputGrad^T * input. It is a GEMM, so it runs on the compute lane.
/// Each call reads and writes the whole gradient, so prefer `Rows::allBlocks`.
struct WeightGrad {
  View outputGrad;
  View input;
  WeightIndex weight = 0;

  bool operator==(const WeightGrad &) const = default;
};

/// The bias's gradient += the sum of each column.
struct BiasGrad {
  View outputGrad;
  WeightIndex bias = 0;

  bool operator==(const BiasGrad &) const = default;
};

/// Adds all ranks' partial `outputGrad` as `Combine` does, takes the sum back through the norm of
/// `input`, whose statistics it computes again, and adds `residual`. It also adds to the gradients
/// of the norm's weight and bias, unless they are frozen.
struct NormGrad {
  View outputGrad;
  std::optional<int> inbox;
  View input;
  RmsNorm norm;
  std::optional<View> residual;
  View inputGrad;

  bool operator==(const NormGrad &) const = default;
};

/// inputGrad = outputGrad * multiplier * function'(input)
/// multiplierGrad = outputGrad * function(input)
struct ActivateGrad {
  Activation function = Activation::Silu;
  View outputGrad;
  View input;
  std::optional<View> multiplier;
  View inputGrad;
  /// Only with a `multiplier`.
  std::optional<View> multiplierGrad;

  bool operator==(const ActivateGrad &) const = default;
};

/// Takes gradients back through `Heads`: rotates each head back, then differentiates its norm, and
/// adds to the gradient of the norm's weight unless that is frozen. Every `outputGrad` is in one
/// row space, and every `input` and `inputGrad` in one. Takes runs.
struct HeadsGrad {
  struct Section {
    View outputGrad;
    /// What the norm read. It comes together with `norm`.
    std::optional<View> input;
    std::optional<RmsNorm> norm;
    std::optional<double> rotaryBase;
    RotaryScaling scaling;
    View inputGrad;

    bool operator==(const Section &) const = default;
  };

  int64_t headDim = 0;
  /// At most `Heads::maxSections`.
  std::vector<Section> sections;

  bool operator==(const HeadsGrad &) const = default;
};

/// Takes a gradient back through `Attention`, under the same rules. Where ranks hold copies of a KV
/// head, `keyGrad` and `valueGrad` cover only the rank's own query heads.
struct AttentionGrad {
  View query;
  View key;
  View value;
  View output;
  View stats;
  View outputGrad;
  View queryGrad;
  View keyGrad;
  View valueGrad;
  int64_t headDim = 0;
  int64_t window = 0;

  bool operator==(const AttentionGrad &) const = default;
};

/// Adds each row to the gradient of the table's row that `Embed` took, if this rank holds it.
/// Takes runs.
struct EmbedGrad {
  std::optional<View> ids;
  View outputGrad;
  WeightIndex table = 0;
  /// The id that adds nothing.
  std::optional<int64_t> padding;

  bool operator==(const EmbedGrad &) const = default;
};

} // namespace tpo::plan
