// Compiled kernels on disk: in $TPO_CACHE_DIR/kernels, or else in tpo/kernels of the user's cache
// folder. Any number of processes may share it, and no failure of it is an error.
#pragma once

#include <optional>
#include <string>

namespace tpo::runtime::cuda {

/// Beyond this many, the oldest go.
constexpr size_t mostCachedKernels = 512;

/// `key` is all that the image depends on. Empty unless a whole entry has exactly that key.
std::optional<std::string> readCachedKernel(const std::string &key);
void writeCachedKernel(const std::string &key, const std::string &image);

} // namespace tpo::runtime::cuda
