#pragma once

#include <cstdint>

namespace tpo {

constexpr int64_t floatBytes = sizeof(float);

constexpr int64_t ceilDiv(int64_t count, int64_t each) { return (count + each - 1) / each; }

} // namespace tpo
