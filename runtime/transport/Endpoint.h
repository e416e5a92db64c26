#pragma once

#include "core/Transport.h"

namespace tpo::runtime {

/// The device memory of one rank that its peers write to: the shared arena, and a counter for each
/// of their channels.
class Endpoint {
public:
  Endpoint(Device &device, int ranks, int64_t arenaBytes)
      : arenaBytes(arenaBytes), arenaMemory(device.allocate(std::max<int64_t>(arenaBytes, 1))),
        counterMemory(device.allocate(static_cast<int64_t>(slotCount(ranks) * sizeof(uint32_t)))) {
    device.initializeCounters({counter(0, 0), slotCount(ranks)}, initialCount);
  }

  static size_t slotCount(int ranks) { return slotOf(ranks, 0); }
  static size_t slotOf(int sender, int channel) {
    return (static_cast<size_t>(sender) * channelCount) + channel;
  }

  [[nodiscard]] std::span<std::byte> arena() const {
    return {arenaMemory.get(), static_cast<size_t>(arenaBytes)};
  }
  [[nodiscard]] uint32_t *counter(int sender, int channel) const {
    return reinterpret_cast<uint32_t *>(counterMemory.get()) + slotOf(sender, channel);
  }

private:
  int64_t arenaBytes;
  Memory arenaMemory;
  Memory counterMemory;
};

} // namespace tpo::runtime
