#include "device/cuda/peer/Bypass.h"

#include "device/cuda/Guards.h"

#include <cudaTypedefs.h>

namespace tpo::runtime::cuda {
namespace {

using namespace std::chrono_literals;

constexpr auto patience = 200ms;

void checkDriver(CUresult status, const char *action) {
  if (status != CUDA_SUCCESS)
    throw Error(ErrorKind::Device, "CUDA could not ", action, ": driver error ", status);
}

} // namespace

Bypass::~Bypass() {
  try {
    if (context)
      (void)findDriverFunction<PFN_cuCtxDestroy_v4000>("cuCtxDestroy")(context);
  } catch (const Error &) { // NOLINT(bugprone-empty-catch): the driver has shut down.
  }
}

void Bypass::copy(uint32_t *destination, const uint32_t *source, size_t count) {
  if (!copyOnStream(destination, source, count))
    copyInOtherContext(destination, source, count);
}

// Even to enqueue may block, so another thread does it.
bool Bypass::copyOnStream(uint32_t *destination, const uint32_t *source, size_t count) {
  if (!heldUp.valid()) {
    heldUp = std::async(std::launch::async, [=, this] {
      check(cudaSetDevice(ordinal), "select the device");
      check(cudaMemcpyAsync(destination, source, count * sizeof(uint32_t), cudaMemcpyDefault,
                            stream.get()),
            "copy counters");
      check(cudaStreamSynchronize(stream.get()), "copy counters");
    });
    if (heldUp.wait_for(patience) != std::future_status::ready)
      return false;
    heldUp.get();
    return true;
  }
  if (heldUp.wait_for(0s) != std::future_status::ready)
    return false;
  heldUp.get();
  return copyOnStream(destination, source, count);
}

// It takes a kernel, since the driver would order a copy behind the memory's own context.
void Bypass::copyInOtherContext(uint32_t *destination, const uint32_t *source, size_t count) {
  if (!context)
    checkDriver(
        findDriverFunction<PFN_cuCtxCreate_v11040>("cuCtxCreate")(&context, nullptr, 0, 0, ordinal),
        "create a second context");
  checkDriver(findDriverFunction<PFN_cuCtxSetCurrent_v4000>("cuCtxSetCurrent")(context),
              "select the second context");
  launchWordCopy(destination, source, count, cudaStreamLegacy);
  check(cudaStreamSynchronize(cudaStreamLegacy), "copy counters");
}

} // namespace tpo::runtime::cuda
