#include "harness/backend/Backend.h"

#include "support/Error.h"

namespace tpo::harness {
namespace {

ErrorKind kindOf(tpo_status_t status) {
  switch (status) {
  case TPO_INVALID_ARGUMENT:
    return ErrorKind::InvalidArgument;
  case TPO_INVALID_PLAN:
    return ErrorKind::InvalidPlan;
  case TPO_UNSUPPORTED:
    return ErrorKind::Unsupported;
  case TPO_OUT_OF_MEMORY:
    return ErrorKind::OutOfMemory;
  case TPO_MISMATCH:
    return ErrorKind::Mismatch;
  case TPO_TIMEOUT:
    return ErrorKind::Timeout;
  default:
    return ErrorKind::Device;
  }
}

} // namespace

void require(tpo_status_t status) {
  if (status != TPO_OK)
    throw Error(kindOf(status), tpo_last_error());
}

std::unique_ptr<Backend> createBackend(tpo_device_t device) {
  require(tpo_device_probe(device));
#ifdef TPO_HAS_CUDA
  if (device == TPO_DEVICE_CUDA)
    return createCudaBackend();
#endif
  return createCpuBackend();
}

} // namespace tpo::harness
