// The C API's group and executable functions.
#include "core/CpuDevice.h"
#include "core/Handles.h"
#include "core/Status.h"
#include "transport/PeerTransport.h"

#ifdef TPO_HAS_CUDA
#include "cuda/CudaDevice.h"
#endif

using namespace tpo;
using namespace tpo::runtime;

namespace {

std::shared_ptr<Device> createDevice(tpo_device_t kind, [[maybe_unused]] int cudaOrdinal) {
  if (kind == TPO_DEVICE_CPU)
    return createCpuDevice();
#ifdef TPO_HAS_CUDA
  return createCudaDevice(cudaOrdinal);
#else
  throw Error(ErrorKind::Unsupported,
              "this build has no CUDA executor; install the CUDA toolkit and build again");
#endif
}

void checkOptions(const tpo_group_options_t &options) {
  if (options.size < 1 || options.size > plan::maxRanks)
    throw Error(ErrorKind::InvalidArgument, "a group has 1 to ", plan::maxRanks, " ranks, not ",
                options.size);
  if (options.rank < 0 || options.rank >= options.size)
    throw Error(ErrorKind::InvalidArgument, "there is no rank ", options.rank, " in a group of ",
                options.size);
  if (options.size > 1 && !options.all_gather)
    throw Error(ErrorKind::InvalidArgument, "a group of ", options.size,
                " ranks needs an all_gather callback");
}

} // namespace

tpo_status_t tpo_device_probe(tpo_device_t device) {
  return guarded([&] { createDevice(device, 0); });
}

tpo_status_t tpo_group_create(const tpo_group_options_t *options, tpo_group_t **group) {
  return guarded([&] {
    tpo_group_t *&result = required(group, "group");
    checkOptions(sized(options, "options"));
    std::shared_ptr<Device> device;
    auto transport = connectPeers(*options, [&] {
      // Checked here, where the other ranks hear of a failure.
      if (options->shared_bytes < 0 || options->deadline_ms < 0)
        throw Error(ErrorKind::InvalidArgument, "shared_bytes and deadline_ms cannot be negative");
      return device = createDevice(options->device, options->cuda_ordinal);
    });
    result = new tpo_group_t{
        std::make_shared<Group>(options->rank, options->size, device, std::move(transport))};
  });
}

tpo_status_t tpo_group_get_status(const tpo_group_t *group) {
  return guarded([&] {
    if (const std::optional<Error> &failure = required(group, "group").group->failure)
      throw Error(*failure);
  });
}

void tpo_group_destroy(tpo_group_t *group) { delete group; }

tpo_status_t tpo_executable_create(const tpo_plan_t *plan, tpo_group_t *group,
                                   tpo_executable_t **executable) {
  return guarded([&] {
    tpo_executable_t *&result = required(executable, "executable");
    result = new tpo_executable_t{{required(plan, "plan").plan, required(group, "group").group}};
  });
}

tpo_status_t tpo_executable_launch(tpo_executable_t *executable, const tpo_batch_t *batch,
                                   const tpo_tensors_t *tensors, tpo_stream_t stream) {
  return guarded([&] {
    required(executable, "executable")
        .executable.launch(sized(batch, "batch"), sized(tensors, "tensors"), stream);
  });
}

void tpo_executable_destroy(tpo_executable_t *executable) { delete executable; }
