#pragma once

#include "transport/ControlBlock.h"

namespace tpo::runtime {

/// Raises ready flags by copying words from a table. A stream write would take the lane off the
/// copy engine and back, and delay the next send by several microseconds.
class ReadyFlagCopier {
public:
  enum class Source { Device, Host };

  /// What an arena of `arenaBytes` takes with its flags, which lie behind it.
  static int64_t bytesWithFlags(int64_t arenaBytes);

  /// Initializes the flags behind `ownArena`. The table must lie where the rows come from.
  ReadyFlagCopier(Device &device, std::byte *ownArena, int64_t arenaBytes, Source source);

  /// The flag that `sender` raises from `lane` behind `arena`, and its value for `count` signals.
  [[nodiscard]] CounterValue flagAt(std::byte *arena, int sender, int lane, uint32_t count) const;
  /// Whether `count` is still due, by the words that `read` gave.
  static bool isPending(const ReadyFlagWords &words, const SignalCount &count);

  // See `Device::copyPastLanes`. The words must be pinned.
  void read(ReadyFlagWords &words) const;
  void write(const ReadyFlagWords &words) const;

  void raise(int lane, std::span<const CounterValue> flags);

private:
  Device &device;
  int64_t offsetBytes;
  uint32_t *own;
  Memory table;
  std::vector<ByteCopy> copies;
};

} // namespace tpo::runtime
