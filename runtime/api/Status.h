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

} // namespace tpo::runtime
