#pragma once

#include <array>
#include <cstdint>

namespace tpo {

/// What the backward pass computes again, so that the forward pass need not save it.
enum class Recompute : uint8_t { None, Selective, Full };

/// In the order of the enumeration's values.
constexpr std::array recomputeNames{"none", "selective", "full"};

} // namespace tpo
