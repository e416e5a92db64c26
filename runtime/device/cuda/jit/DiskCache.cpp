// An entry holds its key, a checksum of the image, and the image.
#include "device/cuda/jit/DiskCache.h"

#include "support/Cache.h"
#include "support/Digest.h"
#include "support/Error.h"
#include "support/Files.h"

#include <algorithm>
#include <filesystem>
#include <iomanip>
#include <vector>

namespace tpo::runtime::cuda {
namespace {

constexpr int checksumDigits = 16;

std::string checksumOf(std::string_view bytes) {
  return concat(std::hex, std::setfill('0'), std::setw(checksumDigits),
                Digest().add(bytes).value());
}

/// Empty if the environment names no folder.
std::filesystem::path cachePathOf(const std::string &key) {
  const std::filesystem::path folder = cacheFolder("kernels");
  return folder.empty() ? folder : folder / checksumOf(key);
}

void removeOldestEntries(const std::filesystem::path &folder) {
  std::vector<std::pair<std::filesystem::file_time_type, std::filesystem::path>> entries;
  for (const auto &entry : std::filesystem::directory_iterator(folder))
    if (entry.is_regular_file() && entry.path().filename().string().size() == checksumDigits)
      entries.emplace_back(entry.last_write_time(), entry.path());
  std::ranges::sort(entries, std::greater());
  for (size_t index = mostCachedKernels; index < entries.size(); ++index)
    std::filesystem::remove(entries[index].second);
}

} // namespace

std::optional<std::string> readCachedKernel(const std::string &key) try {
  constexpr int64_t maxEntryBytes = int64_t{64} << 20;
  const std::filesystem::path path = cachePathOf(key);
  if (!std::filesystem::is_regular_file(path))
    return std::nullopt;
  const std::string entry = readTextFile(path, maxEntryBytes, "cached kernel");
  std::string image = entry.substr(std::min(key.size() + checksumDigits, entry.size()));
  return entry.starts_with(key + checksumOf(image)) ? std::optional(image) : std::nullopt;
} catch (const std::runtime_error &) {
  return std::nullopt;
}

void writeCachedKernel(const std::string &key, const std::string &image) try {
  const std::filesystem::path path = cachePathOf(key);
  std::filesystem::create_directories(path.parent_path());
  if (!std::filesystem::is_other(path))
    writeFileAtomically(path, key + checksumOf(image) + image);
  removeOldestEntries(path.parent_path());
} catch (const std::runtime_error &) { // NOLINT(bugprone-empty-catch): the next process compiles.
}

} // namespace tpo::runtime::cuda
