#include "kernels/Kernels.h"

namespace tpo::plan {

std::span<const Kernel *const> allKernels() {
  static const std::vector<const Kernel *> list = [] {
    std::vector<const Kernel *> found;
    kernels::forEachKernel([&](const Kernel &kernel) { found.push_back(&kernel); });
    return found;
  }();
  return list;
}

} // namespace tpo::plan
