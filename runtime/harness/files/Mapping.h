// Files, as the operating system hands them out.
#pragma once

#include "support/Posix.h"

#include <cstddef>
#include <cstdint>
#include <string>

namespace tpo::harness {

/// Some of a file's bytes, in memory. Only the pages that are touched are read.
class Mapping {
public:
  enum class Access { Read, Write };

  /// The bytes must lie within the file. Throws `std::bad_alloc` if they cannot be mapped.
  Mapping(const Descriptor &file, int64_t offsetBytes, int64_t bytes, Access access);
  Mapping(const Mapping &) = delete;
  Mapping &operator=(const Mapping &) = delete;
  ~Mapping();

  [[nodiscard]] std::byte *data() const { return static_cast<std::byte *>(pages) + skippedBytes; }

private:
  /// A mapping starts at a page, which the first byte need not.
  int64_t skippedBytes;
  int64_t mappedBytes;
  void *pages;
};

/// With its parents, unless it exists. Throws `Error`.
void createFolder(const std::string &path);

/// The text for `errno`.
std::string lastSystemError();

} // namespace tpo::harness
