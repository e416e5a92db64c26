#include "harness/files/Mapping.h"

#include "support/Error.h"

#include <algorithm>
#include <cerrno>
#include <filesystem>
#include <new>
#include <sys/mman.h>
#include <system_error>
#include <unistd.h>

namespace tpo::harness {

Mapping::Mapping(const Descriptor &file, int64_t offsetBytes, int64_t bytes, Access access)
    : skippedBytes(offsetBytes % sysconf(_SC_PAGESIZE)),
      mappedBytes(std::max<int64_t>(skippedBytes + bytes, 1)),
      pages(mmap(nullptr, mappedBytes, access == Access::Read ? PROT_READ : PROT_READ | PROT_WRITE,
                 access == Access::Read ? MAP_PRIVATE : MAP_SHARED, file.get(),
                 offsetBytes - skippedBytes)) {
  if (pages == MAP_FAILED)
    throw std::bad_alloc();
}

Mapping::~Mapping() { munmap(pages, mappedBytes); }

void createFolder(const std::string &path) {
  std::error_code error;
  std::filesystem::create_directories(path, error);
  if (error)
    throw Error(ErrorKind::InvalidArgument, "cannot create folder '", path, "': ", error.message(),
                "; choose another path");
}

std::string lastSystemError() { return std::generic_category().message(errno); }

} // namespace tpo::harness
