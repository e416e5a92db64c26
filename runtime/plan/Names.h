// How the plan's enumerations are spelled, in files and in messages.
#pragma once

#include "plan/Plan.h"

#include <array>

namespace tpo::plan {

/// Each overload lists an enumeration's names in the order of its values.
constexpr auto namesOf(DType /*tag*/) { return std::array{"bf16", "f16", "f32"}; }
constexpr auto namesOf(Activation /*tag*/) {
  return std::array{"silu", "gelu", "gelu_tanh", "relu"};
}
constexpr auto namesOf(RowSpace /*tag*/) {
  return std::array{"shard", "tokens", "blocks", "inbox", "single", "wide_inbox"};
}
constexpr auto namesOf(Element /*tag*/) { return std::array{"plan", "f32", "i32"}; }
constexpr auto namesOf(Gradient /*tag*/) { return std::array{"none", "local", "summed"}; }
constexpr auto namesOf(RotaryScaling::Kind /*tag*/) {
  return std::array{"none", "linear", "llama3", "yarn"};
}
constexpr auto namesOf(GemmKind /*tag*/) {
  return std::array{"forward", "input_grad", "weight_grad"};
}
constexpr auto namesOf(Arena /*tag*/) { return std::array{"scratch", "shared"}; }
constexpr auto namesOf(CollectiveKind /*tag*/) {
  return std::array{"all_gather", "reduce_scatter", "all_reduce"};
}
constexpr auto namesOf(Tensor::Role /*tag*/) {
  return std::array{"input", "output", "temporary", "saved", "output_gradient", "input_gradient"};
}
constexpr auto namesOf(GraphNode::Kind /*tag*/) {
  return std::array{"input",     "parameter",  "linear",       "bias",      "add",
                    "rms_norm",  "activate",   "rotary",       "attention", "embedding",
                    "positions", "layer_norm", "cross_entropy"};
}

template <typename Enum>
concept NamedEnum = requires(Enum value) { namesOf(value); };

template <NamedEnum Enum>
constexpr const char *toString(Enum value) {
  return namesOf(value)[static_cast<size_t>(value)];
}

/// In the order of `Operation`'s alternatives.
constexpr std::array operationNames{
    "gemm",          "combine",    "activate",       "heads",       "copy",      "attention",
    "send",          "signal",     "wait",           "collective",  "embed",     "logit_stats",
    "loss",          "loss_sum",   "loss_grad",      "weight_grad", "bias_grad", "norm_grad",
    "activate_grad", "heads_grad", "attention_grad", "embed_grad"};
static_assert(operationNames.size() == std::variant_size_v<Operation>);

inline const char *kindName(const Operation &operation) {
  return operationNames[operation.index()];
}

} // namespace tpo::plan
