#pragma once

#include "device/Kernels.h"
#include "device/Memory.h"
#include "plan/fusion/DirectLimits.h"

#include <array>
#include <cstddef>
#include <memory>

namespace tpo::runtime {

/// What another process on the host needs to map some memory.
using MemoryHandle = std::array<std::byte, 64>;

struct SharedMemory {
  Memory memory;
  MemoryHandle handle{};
};

/// A GPU's UUID: its ordinal differs from one process to the next. All zeros for the CPU.
using DeviceId = std::array<uint8_t, 16>;

struct ByteCopy {
  void *destination = nullptr;
  const void *source = nullptr;
  int64_t bytes = 0;
};

/// The words, in pinned host memory, through which a call's end and the host hear of each other.
struct Seal {
  const uint32_t *isBroken = nullptr;
  /// Counted up.
  uint32_t *callsEnded = nullptr;
  /// Cleared.
  uint32_t *mark = nullptr;
};

/// One rank's processor: its memory, and lanes that each run their work in order.
class Device {
public:
  virtual ~Device() = default;

  [[nodiscard]] virtual DeviceId id() const = 0;
  /// False if work is finished once it is enqueued.
  [[nodiscard]] virtual bool isAsynchronous() const = 0;

  [[nodiscard]] virtual plan::DirectSupport directSupport() const {
    return plan::DirectSupport::Exchanges;
  }

  /// False if attention runs one sequence at a time, through padded copies.
  [[nodiscard]] virtual bool packsAttention() const { return true; }

  // Set-up. These may allocate and block.

  virtual Memory allocate(int64_t bytes) = 0;
  /// Host memory that the device can copy from and to without the host's help.
  virtual Memory allocateHost(int64_t bytes) = 0;
  virtual SharedMemory allocateShared(int64_t bytes) = 0;
  /// Memory that another process has from `allocateShared`.
  virtual Memory mapShared(const MemoryHandle &handle) = 0;
  /// Lets lanes use whole pages of host memory, at their own address, while the result lives.
  virtual Memory pin(Memory pages, int64_t bytes) = 0;
  /// Returns when the counters hold `value`.
  virtual void initializeCounters(std::span<uint32_t> counters, uint32_t value) = 0;
  /// Lets this device write to memory that this process allocated on `peer`.
  virtual void connect(const DeviceId &peer) = 0;
  /// Counts this rank too, and comes before `createKernels`.
  virtual void setRanksOnDevice(int ranks) = 0;
  /// A stream that is no lane's, for launches of the runtime's own.
  virtual void *spareStream() { return nullptr; }
  virtual void reserveEvents(size_t count) = 0;
  virtual std::unique_ptr<Kernels> createKernels(const plan::Plan &plan) = 0;
  /// Copies counters between pinned host memory and the device at once, even while every lane is
  /// blocked. It may take a second, and is for one thread other than the launching one.
  virtual void copyPastLanes(uint32_t *destination, const uint32_t *source, size_t count) = 0;
  /// Returns when every call that has ended, and was not captured, has run.
  virtual void synchronize() = 0;
  /// The same for a destructor, which has nobody to tell that the device is lost.
  void drain() noexcept {
    try {
      synchronize();
    } catch (const Error &) { // NOLINT(bugprone-empty-catch)
    }
  }

  // The launch path.

  /// False for memory that is known to lie on another device.
  [[nodiscard]] virtual bool owns(const void *pointer) const = 0;
  /// Makes `stream` the compute lane, ordered after the previous call.
  virtual void beginCall(void *stream) = 0;
  virtual void endCall() noexcept = 0;
  /// Whether the call goes into a graph, to be run later and many times.
  [[nodiscard]] virtual bool isCapturing() const = 0;
  [[nodiscard]] virtual void *streamOf(int lane) const = 0;
  /// Names a stretch of this thread's time for profilers. Stretches nest.
  virtual void pushRange(const char *name) = 0;
  virtual void popRange() noexcept = 0;

  virtual void record(int lane, size_t event) = 0;
  virtual void await(int lane, size_t event) = 0;
  /// Holds lane `later` until `earlier` has finished what it has been given so far.
  virtual void order(int earlier, int later) = 0;
  /// The copies of one batch may run in any order.
  virtual void copy(int lane, std::span<const ByteCopy> copies) = 0;
  virtual void writeCounters(int lane, std::span<const CounterValue> counters) = 0;
  /// Also writes `mark` to the word after each counter, at no further cost.
  virtual void writeMarkedCounters(int lane, std::span<const CounterValue> counters,
                                   uint32_t mark) = 0;
  virtual void awaitCounters(int lane, std::span<const CounterValue> counters) = 0;
  /// The last two in turn, which may cost the host less than each alone.
  virtual void exchangeCounters(int lane, std::span<const CounterValue> written, uint32_t mark,
                                std::span<const CounterValue> awaited) {
    writeMarkedCounters(lane, written, mark);
    awaitCounters(lane, awaited);
  }

  // The rest run on the compute lane.

  virtual void resetCounters(std::span<uint32_t> counters, uint32_t value) = 0;
  virtual void fillWithNaN(void *data, int64_t bytes) noexcept = 0;
  /// Zeroes the rows of `data`, which holds `rows` of the batch, from token `*tokens` on. That
  /// count is read from device memory when the work runs.
  virtual void clearPadding(std::span<std::byte> data, plan::Range rows,
                            const uint32_t *tokens) = 0;
  /// Ends a call. If the group has broken by the time that this runs, `results` become NaN.
  virtual void seal(std::span<const std::span<std::byte>> results, const Seal &seal) = 0;
};

/// All ones is a NaN in bf16, f16 and f32 alike.
constexpr int nanByte = 0xFF;

/// Brackets one call.
class CallScope {
public:
  CallScope(Device &device, void *stream) : device(device) { device.beginCall(stream); }
  /// On a stream of the device's own, for work that is no launch.
  explicit CallScope(Device &device) : CallScope(device, device.streamOf(plan::maxLanes - 1)) {}
  CallScope(const CallScope &) = delete;
  CallScope &operator=(const CallScope &) = delete;
  ~CallScope() { device.endCall(); }

private:
  Device &device;
};

class ProfilerRange {
public:
  ProfilerRange(Device &device, const char *name) : device(device) { device.pushRange(name); }
  ProfilerRange(const ProfilerRange &) = delete;
  ProfilerRange &operator=(const ProfilerRange &) = delete;
  ~ProfilerRange() { device.popRange(); }

private:
  Device &device;
};

} // namespace tpo::runtime
