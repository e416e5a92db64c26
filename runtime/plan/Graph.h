// The model as it was before any pass touched it. A plan carries it so that a run can be checked
// against arithmetic that knows nothing of ranks. It is the forward pass only, also in training.
#pragma once

#include "plan/Step.h"

#include <string>

namespace tpo::plan {

/// The label of a token that adds nothing to the loss.
constexpr int32_t ignoredLabel = -100;

struct GraphNode {
  enum class Kind {
    Input,        ///< The plan's input called `name`.
    Parameter,    ///< The weight part called `name`, `rows` x `columns`. A vector has one column.
    Linear,       ///< (x, weight)
    Bias,         ///< (x, vector)
    Add,          ///< (x, y)
    RmsNorm,      ///< (x, vector): each run of columns as long as the vector is normalised alone.
    Activate,     ///< (x) or (x, multiplier)
    Rotary,       ///< (x)
    Attention,    ///< (query, key, value)
    Embedding,    ///< (ids, table): `ids` is an I32 input.
    Positions,    ///< (table): the row of each token's position.
    LayerNorm,    ///< (x, vector) or (x, vector, bias)
    CrossEntropy, ///< (logits, labels): one row, of the summed loss and the count of labels.
    Kernel,       ///< Whatever `launch` takes.
  };

  Kind kind = Kind::Input;
  /// Earlier nodes.
  std::vector<int> operands;
  std::string name;
  /// 0 for an activation, whose rows are the batch's tokens.
  int64_t rows = 0;
  int64_t columns = 0;
  int64_t headDim = 0;
  int64_t window = 0;
  double epsilon = 0;
  /// An RMS norm multiplies by this plus its weight.
  double offset = 0;
  double rotaryBase = 0;
  Activation function = Activation::Silu;
  RotaryScaling scaling;
  /// The row that an embedding gives no gradient.
  std::optional<int64_t> padding;
  /// Attention. A scale of 0 stands for 1 / sqrt(headDim), and a soft cap of 0 for none.
  double scale = 0;
  double softCap = 0;
  bool isCausal = true;
  /// Rotary: how many of a head's first elements turn, or 0 for all, and whether neighbours pair.
  int64_t rotaryDim = 0;
  bool isInterleaved = false;
  /// A `Launch`, whose buffers and weights count the node's operands first, and then the kernel's
  /// outputs, which have `outputColumns`. The node is number `output` of those.
  std::optional<Operation> launch;
  std::vector<int64_t> outputColumns;
  int output = 0;

  bool operator==(const GraphNode &) const = default;
};
constexpr auto namesOf(GraphNode::Kind /*tag*/) {
  return std::array{"input",     "parameter",  "linear",        "bias",      "add",
                    "rms_norm",  "activate",   "rotary",        "attention", "embedding",
                    "positions", "layer_norm", "cross_entropy", "kernel"};
}

struct Graph {
  std::vector<GraphNode> nodes;
  /// One node for each of the plan's outputs.
  std::vector<int> results;

  bool operator==(const Graph &) const = default;
};

} // namespace tpo::plan
