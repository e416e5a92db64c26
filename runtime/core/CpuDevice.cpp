#include "core/CpuDevice.h"

#include "cpu/CpuKernels.h"

#include <cstring>
#include <new>

namespace tpo::runtime {
namespace {

class CpuDevice final : public Device {
public:
  Memory allocate(int64_t bytes) override {
    static constexpr std::align_val_t alignment{plan::bufferAlignmentBytes};
    return {static_cast<std::byte *>(::operator new(bytes, alignment)),
            [](std::byte *data) { ::operator delete(data, alignment); }};
  }

  Memory allocateHost(int64_t bytes) override { return allocate(bytes); }

  std::unique_ptr<Kernels> createKernels(const plan::Plan &plan, int rank) override {
    return createCpuKernels(plan, rank);
  }

  void copy(int /*lane*/, std::span<const ByteCopy> copies) override {
    for (const ByteCopy &copy : copies)
      std::memcpy(copy.destination, copy.source, copy.bytes);
  }

  void fillWithNaN(void *data, int64_t bytes) noexcept override {
    std::memset(data, nanByte, bytes);
  }

  // Work is finished once it is enqueued, so there is nothing to order, and a transport that has
  // seen a peer enqueue its signal has nothing more to wait for.
  void initializeCounters(std::span<uint32_t> /*counters*/, uint32_t /*value*/) override {}
  void connect(const Device & /*peer*/) override {}
  void reserveEvents(size_t /*count*/) override {}
  void beginCall(void * /*stream*/) override {}
  void endCall() noexcept override {}
  void record(int /*lane*/, size_t /*event*/) override {}
  void await(int /*lane*/, size_t /*event*/) override {}
  void order(int /*earlier*/, int /*later*/) override {}
  void writeCounters(int /*lane*/, std::span<const CounterValue> /*counters*/) override {}
  void awaitCounters(int /*lane*/, std::span<const CounterValue> /*counters*/) override {}
};

} // namespace

std::shared_ptr<Device> createCpuDevice() { return std::make_shared<CpuDevice>(); }

} // namespace tpo::runtime
