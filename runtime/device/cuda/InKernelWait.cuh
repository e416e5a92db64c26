#pragma once

#include "device/InKernelWaits.h"

namespace tpo::runtime::cuda {

/// Spins until the counter reaches its value. This thread can then read whatever any device wrote
/// before that. Also returns once `abortFlag` is set; see `Kernels::setAbortFlag`.
__device__ inline void spinUntil(const CounterValue &wait, const uint32_t *abortFlag = nullptr) {
  // The flag lies across the host link, so only a wait of milliseconds reads it.
  constexpr uint32_t pollsPerFlagRead = 4096;
  for (uint32_t count = 0, polls = 1;; ++polls, __nanosleep(100)) {
    asm volatile("ld.acquire.sys.u32 %0, [%1];" : "=r"(count) : "l"(wait.address) : "memory");
    if (static_cast<int32_t>(count - wait.value) >= 0)
      return;
    if (polls % pollsPerFlagRead == 0 && abortFlag &&
        *static_cast<const volatile uint32_t *>(abortFlag) != 0)
      return;
  }
}

} // namespace tpo::runtime::cuda
