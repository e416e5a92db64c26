#include "device/cpu/CpuDevice.h"

#include "device/SharedPages.h"
#include "device/cpu/CpuKernels.h"

#include <cstring>
#include <new>

namespace tpo::runtime {
namespace {

Memory memoryOf(const std::shared_ptr<SharedPages> &pages) { return {pages, pages->data()}; }

class CpuDevice final : public Device {
public:
  [[nodiscard]] DeviceId id() const override { return {}; }
  [[nodiscard]] bool isAsynchronous() const override { return false; }
  [[nodiscard]] bool owns(const void * /*pointer*/) const override { return true; }
  [[nodiscard]] bool isCapturing() const override { return false; }
  [[nodiscard]] void *streamOf(int /*lane*/) const override { return nullptr; }

  Memory allocate(int64_t bytes) override {
    static constexpr std::align_val_t alignment{plan::bufferAlignmentBytes};
    return {static_cast<std::byte *>(::operator new(bytes, alignment)),
            [](std::byte *data) { ::operator delete(data, alignment); }};
  }

  Memory allocateHost(int64_t bytes) override { return allocate(bytes); }

  SharedMemory allocateShared(int64_t bytes) override {
    const auto pages = SharedPages::create(bytes);
    return {memoryOf(pages), pages->handle()};
  }

  Memory mapShared(const MemoryHandle &handle) override {
    return memoryOf(SharedPages::open(handle));
  }

  Memory pin(Memory pages, int64_t /*bytes*/) override { return pages; }

  std::unique_ptr<Kernels> createKernels(const plan::Plan &plan) override {
    return createCpuKernels(plan.dtype, plan.maxTokens);
  }

  void copy(int /*lane*/, std::span<const ByteCopy> copies) override {
    for (const ByteCopy &copy : copies)
      std::memcpy(copy.destination, copy.source, copy.bytes);
  }

  void fillWithNaN(void *data, int64_t bytes) noexcept override {
    std::memset(data, nanByte, bytes);
  }

  // Work is finished once it is enqueued. So there is nothing to order and nothing to capture, a
  // transport that has seen a peer enqueue its signal has nothing more to wait for, and a call that
  // reaches its end has had all its rows.
  void initializeCounters(std::span<uint32_t> /*counters*/, uint32_t /*value*/) override {}
  void copyPastLanes(uint32_t *destination, const uint32_t *source, size_t count) override {
    std::copy_n(source, count, destination);
  }
  void connect(const DeviceId & /*peer*/) override {}
  void setRanksOnDevice(int /*ranks*/) override {}
  void reserveEvents(size_t /*count*/) override {}
  void synchronize() override {}
  void beginCall(void * /*stream*/) override {}
  void endCall() noexcept override {}
  void pushRange(const char * /*name*/) override {}
  void popRange() noexcept override {}
  void record(int /*lane*/, size_t /*event*/) override {}
  void await(int /*lane*/, size_t /*event*/) override {}
  void order(int /*earlier*/, int /*later*/) override {}
  void writeCounters(int /*lane*/, std::span<const CounterValue> /*counters*/) override {}
  void writeMarkedCounters(int /*lane*/, std::span<const CounterValue> /*counters*/,
                           uint32_t /*mark*/) override {}
  void awaitCounters(int /*lane*/, std::span<const CounterValue> /*counters*/) override {}
  void resetCounters(std::span<uint32_t> /*counters*/, uint32_t /*value*/) override {}
  void clearPadding(std::span<std::byte> /*data*/, plan::Range /*rows*/,
                    const uint32_t * /*tokens*/) override {}
  void seal(std::span<const std::span<std::byte>> /*results*/, const Seal & /*seal*/) override {}
};

} // namespace

std::shared_ptr<Device> createCpuDevice() { return std::make_shared<CpuDevice>(); }

} // namespace tpo::runtime
