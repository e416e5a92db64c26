#pragma once

#include "core/Kernels.h"

#include <cstddef>
#include <memory>

namespace tpo::runtime {

/// Memory that frees itself when its last owner lets go.
using Memory = std::shared_ptr<std::byte>;

struct ByteCopy {
  void *destination = nullptr;
  const void *source = nullptr;
  int64_t bytes = 0;
};

/// One rank's processor: its memory, and lanes that each run their work in order.
class Device {
public:
  virtual ~Device() = default;

  // Set-up. These may allocate and block.

  virtual Memory allocate(int64_t bytes) = 0;
  /// Host memory that the device can copy from and to without the host's help.
  virtual Memory allocateHost(int64_t bytes) = 0;
  /// Returns when the counters hold `value`.
  virtual void initializeCounters(std::span<uint32_t> counters, uint32_t value) = 0;
  /// Lets this device write to memory that `peer` allocated.
  virtual void connect(const Device &peer) = 0;
  virtual void reserveEvents(size_t count) = 0;
  virtual std::unique_ptr<Kernels> createKernels(const plan::Plan &plan, int rank) = 0;

  // The launch path.

  /// Makes `stream` the compute lane, ordered after the previous call.
  virtual void beginCall(void *stream) = 0;
  virtual void endCall() noexcept = 0;
  virtual void record(int lane, size_t event) = 0;
  virtual void await(int lane, size_t event) = 0;
  /// Holds lane `later` until `earlier` has finished what it has been given so far.
  virtual void order(int earlier, int later) = 0;
  /// The copies of one batch may run in any order.
  virtual void copy(int lane, std::span<const ByteCopy> copies) = 0;
  virtual void writeCounters(int lane, std::span<const CounterValue> counters) = 0;
  virtual void awaitCounters(int lane, std::span<const CounterValue> counters) = 0;
  /// On the compute lane.
  virtual void fillWithNaN(void *data, int64_t bytes) noexcept = 0;
};

/// All ones is a NaN in bf16, f16 and f32 alike.
constexpr int nanByte = 0xFF;

} // namespace tpo::runtime
