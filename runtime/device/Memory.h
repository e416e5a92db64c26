#pragma once

#include <cstddef>
#include <memory>

namespace tpo::runtime {

/// Memory that frees itself when its last owner lets go.
using Memory = std::shared_ptr<std::byte>;

} // namespace tpo::runtime
