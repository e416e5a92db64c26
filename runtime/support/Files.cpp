#include "support/Files.h"

#include "support/Error.h"

#include <array>
#include <atomic>
#include <cerrno>
#include <cstdio>
#include <filesystem>
#include <memory>
#include <system_error>
#include <unistd.h>
#include <utility>

namespace tpo {
namespace {

namespace fs = std::filesystem;

struct CloseFile {
  void operator()(std::FILE *file) const { static_cast<void>(std::fclose(file)); }
};
using File = std::unique_ptr<std::FILE, CloseFile>;

std::error_code lastError() { return {errno, std::generic_category()}; }

std::error_code writeAll(std::FILE *file, std::string_view contents) {
  if (std::fwrite(contents.data(), 1, contents.size(), file) != contents.size() ||
      std::fflush(file) != 0)
    return lastError();
  return {};
}

std::error_code writeInPlace(const fs::path &path, std::string_view contents) {
  const File file(std::fopen(path.c_str(), "wb"));
  return file ? writeAll(file.get(), contents) : lastError();
}

/// Writes a file beside `path`, so that both are on one file system, and renames it over `path`.
std::error_code replace(const fs::path &path, const fs::file_status &old,
                        std::string_view contents) {
  static std::atomic<unsigned> drafts{0};
  const fs::path draft = path.parent_path() / concat(".tpo-", getpid(), "-", drafts++, ".tmp");
  const File file(std::fopen(draft.c_str(), "wbx"));
  if (!file)
    return lastError();
  std::error_code error = writeAll(file.get(), contents);
  if (!error && fsync(fileno(file.get())) != 0)
    error = lastError();
  if (!error && fs::exists(old))
    fs::permissions(draft, old.permissions(), error);
  if (!error)
    fs::rename(draft, path, error);
  if (error) {
    std::error_code ignored;
    fs::remove(draft, ignored);
  }
  return error;
}

} // namespace

std::string readTextFile(const std::string &path, int64_t maxBytes, std::string_view what) {
  const auto failure = [&](const auto &...cause) {
    return Error(ErrorKind::InvalidArgument, "cannot read ", what, " '", path, "': ", cause...);
  };
  const auto tooLarge = [&] {
    return failure("it is larger than the limit of ", maxBytes,
                   " bytes; check that it is the right file");
  };
  const File file(std::fopen(path.c_str(), "rb"));
  if (!file)
    throw failure(lastError().message(), "; check the path");
  std::error_code noSize;
  if (const auto size = fs::file_size(path, noSize); !noSize && std::cmp_greater(size, maxBytes))
    throw tooLarge();

  std::string text;
  std::array<char, 1 << 16> chunk{};
  while (std::feof(file.get()) == 0) {
    const size_t bytes = std::fread(chunk.data(), 1, chunk.size(), file.get());
    if (std::ferror(file.get()) != 0)
      throw failure(lastError().message(), "; check the path");
    text.append(chunk.data(), bytes);
    if (std::cmp_greater(text.size(), maxBytes))
      throw tooLarge();
  }

  if (text.starts_with("\xFF\xFE") || text.starts_with("\xFE\xFF"))
    throw failure("it is encoded as UTF-16; save it as UTF-8");
  if (constexpr std::string_view mark = "\xEF\xBB\xBF"; text.starts_with(mark))
    text.erase(0, mark.size());
  return text;
}

void writeFileAtomically(const std::string &path, std::string_view contents) {
  std::error_code absent;
  const fs::file_status old = fs::status(path, absent);
  std::error_code error;
  if (!fs::exists(old))
    error = replace(path, old, contents);
  else if (!fs::is_regular_file(old))
    error = writeInPlace(path, contents);
  else if (const fs::path target = fs::canonical(path, error); !error)
    error = replace(target, old, contents);
  if (error)
    throw Error(ErrorKind::InvalidArgument, "cannot write '", path, "': ", error.message(),
                "; choose another path");
}

} // namespace tpo
