// An entry holds a line with the checksum of its text, and then the text.
#include "support/Cache.h"

#include "support/Digest.h"
#include "support/Error.h"
#include "support/Files.h"

namespace tpo {
namespace {

std::string entryFor(const std::string &text) {
  return concat(std::hex, Digest().add(text).value(), "\n", text);
}

} // namespace

std::filesystem::path cacheFolder(const char *name) {
  for (const auto &[variable, folder] :
       {std::pair("TPO_CACHE_DIR", ""), std::pair("XDG_CACHE_HOME", "tpo"),
        std::pair("HOME", ".cache/tpo")})
    if (const char *root = std::getenv(variable); root != nullptr && *root != '\0')
      return std::filesystem::path(root) / folder / name;
  return {};
}

std::optional<std::string> readFromCache(const char *folder, uint64_t key) try {
  constexpr int64_t maxEntryBytes = int64_t{1} << 20;
  const std::filesystem::path root = cacheFolder(folder);
  const std::filesystem::path path = root / concat(std::hex, key);
  if (root.empty() || !std::filesystem::is_regular_file(path))
    return std::nullopt;
  const std::string entry = readTextFile(path, maxEntryBytes, "cache entry");
  std::string text = entry.substr(entry.find('\n') + 1);
  return entry == entryFor(text) ? std::optional(std::move(text)) : std::nullopt;
} catch (const std::runtime_error &) {
  return std::nullopt;
}

bool writeToCache(const char *folder, uint64_t key, const std::string &text) try {
  const std::filesystem::path root = cacheFolder(folder);
  if (root.empty())
    return false;
  std::filesystem::create_directories(root);
  const std::filesystem::path path = root / concat(std::hex, key);
  if (std::filesystem::is_other(path))
    return false;
  writeFileAtomically(path, entryFor(text));
  return true;
} catch (const std::runtime_error &) {
  return false;
}

std::string keepFirstInCache(const char *folder, uint64_t key, const std::string &text) {
  if (std::optional<std::string> known = readFromCache(folder, key))
    return std::move(*known);
  writeToCache(folder, key, text);
  return text;
}

} // namespace tpo
