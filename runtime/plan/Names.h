// How the plan's enumerations are spelled, in files and in messages.
#pragma once

#include "plan/Plan.h"

#include <array>

namespace tpo::plan {

/// Each overload lists an enumeration's names in the order of its values.
constexpr auto namesOf(DType /*tag*/) { return std::array{"bf16", "f16", "f32"}; }
constexpr auto namesOf(Strategy /*tag*/) {
  return std::array{"serial", "chunked", "pipelined", "fused"};
}
constexpr auto namesOf(Activation /*tag*/) {
  return std::array{"silu", "gelu", "gelu_tanh", "relu"};
}
constexpr auto namesOf(RowSpace /*tag*/) {
  return std::array{"shard", "tokens", "blocks", "inbox"};
}
constexpr auto namesOf(Arena /*tag*/) { return std::array{"scratch", "shared"}; }
constexpr auto namesOf(CollectiveKind /*tag*/) {
  return std::array{"all_gather", "reduce_scatter"};
}
constexpr auto namesOf(Tensor::Role /*tag*/) { return std::array{"input", "output", "temporary"}; }
constexpr auto namesOf(GraphNode::Kind /*tag*/) {
  return std::array{"input",    "parameter", "linear", "bias",     "add",
                    "rms_norm", "activate",  "rotary", "attention"};
}

template <typename Enum>
concept NamedEnum = requires(Enum value) { namesOf(value); };

template <NamedEnum Enum>
constexpr const char *toString(Enum value) {
  return namesOf(value)[static_cast<size_t>(value)];
}

/// In the order of `Operation`'s alternatives.
constexpr std::array operationNames{"gemm",      "combine", "activate", "heads", "copy",
                                    "attention", "send",    "signal",   "wait",  "collective"};
static_assert(operationNames.size() == std::variant_size_v<Operation>);

inline const char *kindName(const Operation &operation) {
  return operationNames[operation.index()];
}

} // namespace tpo::plan
