#include "device/SharedPages.h"

#include <cstring>
#include <fcntl.h>
#include <filesystem>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>

namespace tpo::runtime {
namespace {

/// Where /proc shows the creator's descriptor.
struct Location {
  uint64_t token = 0;
  int32_t process = 0;
  int32_t descriptor = 0;

  [[nodiscard]] std::string label() const { return concat("tpo-", token); }
};
static_assert(sizeof(Location) <= sizeof(MemoryHandle));

/// The creator holds this lock. The kernel drops it when that process ends, and a child that it
/// forks does not inherit it.
struct flock wholeFileLock() {
  struct flock lock{};
  lock.l_type = F_WRLCK;
  return lock;
}

} // namespace

std::shared_ptr<SharedPages> SharedPages::create(int64_t bytes) {
  Location location{randomToken(), getpid()};
  Descriptor file(
      checkSystem(memfd_create(location.label().c_str(), MFD_CLOEXEC), "create shared memory"));
  checkSystem(fchmod(file.get(), S_IRUSR | S_IWUSR), "make shared memory private");
  checkSystem(ftruncate(file.get(), bytes), concat("size shared memory to ", bytes, " bytes"));
  const struct flock lock = wholeFileLock();
  checkSystem(fcntl(file.get(), F_SETLK, &lock), "lock shared memory");

  location.descriptor = file.get();
  MemoryHandle handle{};
  std::memcpy(handle.data(), &location, sizeof(location));
  return std::make_shared<SharedPages>(std::move(file), bytes, handle);
}

std::shared_ptr<SharedPages> SharedPages::open(const MemoryHandle &handle) {
  Location location;
  std::memcpy(static_cast<void *>(&location), handle.data(), sizeof(location));
  const std::string path = concat("/proc/", location.process, "/fd/", location.descriptor);

  // In another PID namespace, the same path may be some other process's file.
  std::error_code ignored;
  if (!std::filesystem::read_symlink(path, ignored)
           .string()
           .starts_with("/memfd:" + location.label()))
    throw Error(ErrorKind::Unsupported, "the shared memory of process ", location.process,
                " is not visible in /proc; run all ranks as one user, in one PID namespace");

  Descriptor file(checkSystem(::open(path.c_str(), O_RDWR | O_CLOEXEC), "open " + path));
  struct stat status{};
  checkSystem(fstat(file.get(), &status), "query " + path);
  if (status.st_uid != geteuid())
    throw Error(ErrorKind::Unsupported, "process ", location.process,
                " belongs to another user; run all ranks as one user");
  // This kind of lock is apart from the creator's, and is counted for each opening.
  checkSystem(::flock(file.get(), LOCK_SH), "lock " + path);
  return std::make_shared<SharedPages>(std::move(file), status.st_size, handle);
}

SharedPages::SharedPages(Descriptor descriptor, int64_t bytes, const MemoryHandle &handle)
    : file(std::move(descriptor)), bytes(bytes), origin(handle),
      address(static_cast<std::byte *>(
          mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file.get(), 0))) {
  checkSystem(address == MAP_FAILED ? -1 : 0, "map shared memory");
}

SharedPages::~SharedPages() {
  munmap(address, bytes);
  // A forked child's copy of the descriptor would keep the lock.
  ::flock(file.get(), LOCK_UN);
}

bool SharedPages::isOpenElsewhere() const {
  return ::flock(file.get(), LOCK_EX | LOCK_NB) != 0 || ::flock(file.get(), LOCK_UN) != 0;
}

bool SharedPages::isOrphaned() const {
  struct flock lock = wholeFileLock();
  return fcntl(file.get(), F_GETLK, &lock) == 0 && lock.l_type == F_UNLCK;
}

} // namespace tpo::runtime
