#pragma once

#include "device/Device.h"
#include "support/Posix.h"

namespace tpo::runtime {

/// Zeroed host memory that other processes of the same user can map. It has no name in any file
/// system, so it goes with its last user, however that ends.
class SharedPages {
public:
  static std::shared_ptr<SharedPages> create(int64_t bytes);
  /// Not in the process that created them, and only while that holds them.
  static std::shared_ptr<SharedPages> open(const MemoryHandle &handle);

  SharedPages(Descriptor descriptor, int64_t bytes, const MemoryHandle &handle);
  SharedPages(const SharedPages &) = delete;
  SharedPages &operator=(const SharedPages &) = delete;
  ~SharedPages();

  [[nodiscard]] std::byte *data() const { return address; }
  [[nodiscard]] const MemoryHandle &handle() const { return origin; }
  /// For pages that were opened: whether their creator has dropped them, or has died.
  [[nodiscard]] bool isOrphaned() const;
  /// For pages that were created: whether a process that has opened them still holds them.
  [[nodiscard]] bool isOpenElsewhere() const;

private:
  Descriptor file;
  int64_t bytes;
  MemoryHandle origin;
  std::byte *address;
};

} // namespace tpo::runtime
