#pragma once

#include "device/cuda/CudaSupport.h"

namespace tpo::runtime::cuda {

/// Device memory that grows, while a plan loads, to the most that any of its users asks for.
class Workspace {
public:
  /// Growing loses the contents.
  void reserve(int64_t wantedBytes) {
    if (wantedBytes <= size)
      return;
    *this = {};
    memory = allocate(wantedBytes);
    size = wantedBytes;
  }

  template <typename Element = std::byte>
  [[nodiscard]] Element *data() const {
    return reinterpret_cast<Element *>(memory.get());
  }
  [[nodiscard]] int64_t bytes() const { return size; }

private:
  Memory memory;
  int64_t size = 0;
};

} // namespace tpo::runtime::cuda
