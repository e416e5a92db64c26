#include "transport/ReadyFlagCopier.h"

#include "plan/Limits.h"

#include <utility>

namespace tpo::runtime {
namespace {

/// A ready flag keeps its count in its upper bits, so that it wraps where the table ends, and a
/// cyclic comparison still holds. No peer is more than a call ahead.
constexpr uint32_t countBits = 16;
constexpr uint32_t countShift = 32 - countBits;
constexpr int64_t tableWords = int64_t{1} << countBits;
static_assert(plan::limits::steps < tableWords / 2);

constexpr int64_t wordBytes = sizeof(uint32_t);
constexpr size_t flagCount = std::tuple_size_v<ReadyFlagWords>;

size_t indexOf(int sender, int lane) { return (size_t{plan::maxRanks} * lane) + sender; }

} // namespace

int64_t ReadyFlagCopier::bytesWithFlags(int64_t arenaBytes) {
  return plan::alignBuffer(arenaBytes) + (wordBytes * int64_t{flagCount});
}

ReadyFlagCopier::ReadyFlagCopier(Device &device, std::byte *ownArena, int64_t arenaBytes,
                                 Source source)
    : device(device), offsetBytes(plan::alignBuffer(arenaBytes)),
      own(reinterpret_cast<uint32_t *>(ownArena + offsetBytes)),
      table(device.allocateHost(tableWords * wordBytes)) {
  copies.reserve(plan::maxRanks);
  device.initializeCounters({own, flagCount}, initialCount << countShift);
  for (uint32_t count = 0; count < tableWords; ++count)
    reinterpret_cast<uint32_t *>(table.get())[count] = count << countShift;
  if (source == Source::Host)
    return;

  const Memory filled = std::exchange(table, device.allocate(tableWords * wordBytes));
  {
    const CallScope call(device);
    const ByteCopy upload{table.get(), filled.get(), tableWords * wordBytes};
    device.copy(plan::computeLane, {&upload, 1});
  }
  device.synchronize();
}

CounterValue ReadyFlagCopier::flagAt(std::byte *arena, int sender, int lane, uint32_t count) const {
  auto *const flags = reinterpret_cast<uint32_t *>(arena + offsetBytes);
  return {flags + indexOf(sender, lane), count << countShift};
}

bool ReadyFlagCopier::isPending(const ReadyFlagWords &words, const SignalCount &count) {
  const uint32_t word = words[indexOf(count.peer, count.channel)];
  return static_cast<int32_t>(word - (count.value << countShift)) < 0;
}

void ReadyFlagCopier::read(ReadyFlagWords &words) const {
  device.copyPastLanes(words.data(), own, flagCount);
}

void ReadyFlagCopier::write(const ReadyFlagWords &words) const {
  device.copyPastLanes(own, words.data(), flagCount);
}

void ReadyFlagCopier::raise(int lane, std::span<const CounterValue> flags) {
  copies.clear();
  for (const CounterValue &flag : flags)
    copies.push_back(
        {flag.address, table.get() + ((flag.value >> countShift) * wordBytes), wordBytes});
  device.copy(lane, copies);
}

} // namespace tpo::runtime
