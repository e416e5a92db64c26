// What tpo-run --targets looks for. An engine passes the same structs to tpo_executable_set_target.
#include "Swish.h"

#include <string_view>

// NOLINTNEXTLINE(readability-identifier-naming,misc-use-internal-linkage): tpo.h names it.
extern "C" const tpo_target_t *tpo_find_target(const char *name, tpo_device_t device) {
  if (std::string_view(name) != "example.swish")
    return nullptr;
#ifdef EXAMPLE_HAS_CUDA
  if (device == TPO_DEVICE_CUDA)
    return &example::swishOnCuda;
#endif
  return device == TPO_DEVICE_CPU ? &example::swishOnCpu : nullptr;
}
