// Turns exceptions into statuses at the edge of the C API.
#pragma once

#include "support/Error.h"
#include "tpo/tpo.h"
#include "transport/watchdog/Interrupts.h"

namespace tpo::runtime {

/// Records the exception being handled as this thread's last error.
tpo_status_t statusOfCurrentException() noexcept;

template <typename Body>
tpo_status_t guarded(Body &&body) noexcept {
  noteCall();
  try {
    body();
    return TPO_OK;
  } catch (...) {
    return statusOfCurrentException();
  }
}

/// What a pointer argument points to.
template <typename Pointee>
Pointee &required(Pointee *pointer, const char *name) {
  if (!pointer)
    throw Error(ErrorKind::InvalidArgument, "argument '", name, "' is null");
  return *pointer;
}

/// Likewise, for a struct that starts with its size.
template <typename Struct>
Struct &sized(Struct *pointer, const char *name) {
  if (const size_t size = required(pointer, name).struct_size; size != sizeof(Struct))
    throw Error(ErrorKind::InvalidArgument, "argument '", name, "' has struct_size ", size,
                "; set it to the struct's sizeof, which in this release is ", sizeof(Struct));
  return *pointer;
}

} // namespace tpo::runtime
