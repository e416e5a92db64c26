#include "device/cuda/peer/Bypass.h"

#include "device/cuda/Guards.h"

#include <cudaTypedefs.h>
#include <map>

namespace tpo::runtime::cuda {
namespace {

using namespace std::chrono_literals;

constexpr auto patience = 200ms;

void checkDriver(CUresult status, const char *action) {
  if (status != CUDA_SUCCESS)
    throw Error(ErrorKind::Device, "CUDA could not ", action, ": driver error ", status);
}

/// Leaves it current on this thread.
void selectSecondContext(int ordinal) {
  static std::mutex mutex;
  static auto *const contexts = new std::map<int, CUcontext>;
  const std::scoped_lock lock(mutex);
  CUcontext &context = (*contexts)[ordinal];
  if (!context) {
    CUcontext made = nullptr;
    checkDriver(
        findDriverFunction<PFN_cuCtxCreate_v11040>("cuCtxCreate")(&made, nullptr, 0, 0, ordinal),
        "create a second context");
    context = made;
    // Most of a context is a stack for every thread that the GPU can hold, which the copy can
    // spare.
    const auto setLimit = findDriverFunction<PFN_cuCtxSetLimit_v3010>("cuCtxSetLimit");
    for (const CUlimit limit :
         {CU_LIMIT_STACK_SIZE, CU_LIMIT_PRINTF_FIFO_SIZE, CU_LIMIT_MALLOC_HEAP_SIZE})
      (void)setLimit(limit, 0);
  }
  checkDriver(findDriverFunction<PFN_cuCtxSetCurrent_v4000>("cuCtxSetCurrent")(context),
              "select the second context");
}

} // namespace

void Bypass::prepare() const try {
  // A copy of nothing loads its kernel. Another thread runs it, so that this one keeps its context.
  std::async(std::launch::async, [this] { copyInOtherContext(nullptr, nullptr, 0); }).get();
} catch (const Error &) { // NOLINT(bugprone-empty-catch): a failure tries again, if it has to.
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
void Bypass::copyInOtherContext(uint32_t *destination, const uint32_t *source, size_t count) const {
  selectSecondContext(ordinal);
  launchWordCopy(destination, source, count, cudaStreamLegacy);
  check(cudaStreamSynchronize(cudaStreamLegacy), "copy counters");
}

} // namespace tpo::runtime::cuda
