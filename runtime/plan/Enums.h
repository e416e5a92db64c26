// Enumerations that plans, both dialects and the kernels share. `namesOf` lists an enumeration's
// spellings in the order of its values, for files, IR and messages alike.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string_view>

namespace tpo::plan {

enum class DType { BF16, F16, F32, I32 };
constexpr auto namesOf(DType /*tag*/) { return std::array{"bf16", "f16", "f32", "i32"}; }

constexpr int64_t byteSize(DType dtype) {
  return dtype == DType::BF16 || dtype == DType::F16 ? 2 : 4;
}

enum class Activation { Silu, Gelu, GeluTanh, Relu };
constexpr auto namesOf(Activation /*tag*/) {
  return std::array{"silu", "gelu", "gelu_tanh", "relu"};
}

/// What a backward pass leaves in a weight's gradient, an f32 array shaped like the rank's weight.
enum class Gradient {
  None,  ///< The weight is frozen, or the plan is for inference.
  Local, ///< The rank's steps compute all of it.
  /// Where several ranks hold a part, their steps compute partial sums, which the executor adds up
  /// at the end of each backward pass. Parts that only one rank holds are as `Local`.
  Summed,
};
constexpr auto namesOf(Gradient /*tag*/) { return std::array{"none", "local", "summed"}; }

template <typename Enum>
concept NamedEnum = requires(Enum value) { namesOf(value); };

template <NamedEnum Enum>
constexpr const char *toString(Enum value) {
  return namesOf(value)[static_cast<size_t>(value)];
}

template <NamedEnum Enum>
constexpr std::optional<Enum> fromString(std::string_view name) {
  for (size_t index = 0; index < namesOf(Enum()).size(); ++index)
    if (name == namesOf(Enum())[index])
      return static_cast<Enum>(index);
  return std::nullopt;
}

} // namespace tpo::plan
