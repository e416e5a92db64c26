#include "api/Status.h"

#include <array>
#include <cstdio>

namespace tpo::runtime {
namespace {

// A fixed size, so that running out of memory can be reported too.
thread_local std::array<char, 2048> lastError;

tpo_status_t fail(tpo_status_t status, const char *message) {
  (void)std::snprintf(lastError.data(), lastError.size(), "%s", message);
  return status;
}

tpo_status_t statusOf(ErrorKind kind) {
  switch (kind) {
  case ErrorKind::InvalidArgument:
    return TPO_INVALID_ARGUMENT;
  case ErrorKind::InvalidPlan:
    return TPO_INVALID_PLAN;
  case ErrorKind::Unsupported:
    return TPO_UNSUPPORTED;
  case ErrorKind::OutOfMemory:
    return TPO_OUT_OF_MEMORY;
  case ErrorKind::Timeout:
    return TPO_TIMEOUT;
  case ErrorKind::Device:
    return TPO_DEVICE_ERROR;
  case ErrorKind::Mismatch:
    return TPO_MISMATCH;
  }
  return TPO_INTERNAL_ERROR;
}

} // namespace

tpo_status_t statusOfCurrentException() noexcept {
  try {
    throw;
  } catch (const Error &error) {
    return fail(statusOf(error.kind()), error.what());
  } catch (const std::bad_alloc &) {
    return fail(TPO_OUT_OF_MEMORY, "the host is out of memory");
  } catch (const std::exception &error) {
    return fail(TPO_INTERNAL_ERROR, error.what());
  } catch (...) {
    return fail(TPO_INTERNAL_ERROR, "an unknown exception was thrown");
  }
}

} // namespace tpo::runtime

int32_t tpo_version() { return TPO_VERSION; }

const char *tpo_last_error() { return tpo::runtime::lastError.data(); }
