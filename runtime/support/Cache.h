// What the runtime keeps on disk: in $TPO_CACHE_DIR, or else in tpo/ of the user's cache folder.
// Any number of processes may share it, and no failure of it is an error.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>

namespace tpo {

/// Empty if the environment names no folder.
std::filesystem::path cacheFolder(const char *name);

/// Empty unless a whole entry is there.
std::optional<std::string> readFromCache(const char *folder, uint64_t key);
/// Returns whether it could.
bool writeToCache(const char *folder, uint64_t key, const std::string &text);
/// The entry that is there, or else `text`, which becomes it.
std::string keepFirstInCache(const char *folder, uint64_t key, const std::string &text);

} // namespace tpo
