#pragma once

#include "transport/ControlBlock.h"

namespace tpo::runtime {

/// Raises beacons by copying words from a table. A stream write would take the lane off the copy
/// engine and back, and delay the next send by several microseconds.
class BeaconCopier {
public:
  enum class Source { Device, Host };

  /// What an arena of `arenaBytes` takes with its beacons, which lie behind it.
  static int64_t bytesWithBeacons(int64_t arenaBytes);

  /// Sets the beacons behind `ownArena`. The table must lie where the rows come from.
  BeaconCopier(Device &device, std::byte *ownArena, int64_t arenaBytes, Source source);

  /// The beacon that `sender` raises from `lane` behind `arena`, and its value for `count` signals.
  [[nodiscard]] CounterValue beaconAt(std::byte *arena, int sender, int lane, uint32_t count) const;
  /// Whether `count` is still due, by the words that `read` gave.
  static bool isPending(const BeaconWords &words, const SignalCount &count);

  // See `Device::copyPastLanes`. The words must be pinned.
  void read(BeaconWords &words) const;
  void write(const BeaconWords &words) const;

  void raise(int lane, std::span<const CounterValue> beacons);

private:
  Device &device;
  int64_t offsetBytes;
  uint32_t *own;
  Memory table;
  std::vector<ByteCopy> copies;
};

} // namespace tpo::runtime
