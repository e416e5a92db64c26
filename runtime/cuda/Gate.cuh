#pragma once

#include "core/Gates.h"

namespace tpo::runtime::cuda {

/// Returns once this thread can read what was written, by any device, before the gate opened.
__device__ inline void awaitGate(const CounterValue &gate) {
  for (uint32_t count = 0;; __nanosleep(100)) {
    asm volatile("ld.acquire.sys.u32 %0, [%1];" : "=r"(count) : "l"(gate.address) : "memory");
    if (static_cast<int32_t>(count - gate.value) >= 0)
      return;
  }
}

} // namespace tpo::runtime::cuda
