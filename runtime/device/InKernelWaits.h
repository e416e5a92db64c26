// Counters in device memory that a kernel polls for itself.
#pragma once

#include <cstdint>
#include <span>

namespace tpo::runtime {

/// A 32-bit counter in device memory, and a value for it. Comparisons are cyclic.
struct CounterValue {
  uint32_t *address = nullptr;
  uint32_t value = 0;
};

/// A kernel spins on each counter until it has reached its value.
using InKernelWaits = std::span<const CounterValue>;

constexpr size_t mostWaitsOfReduce = 8;

} // namespace tpo::runtime
