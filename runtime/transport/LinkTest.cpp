#include "transport/LinkTest.h"

#include "transport/watchdog/Watchdog.h"

#include <cstring>
#include <numeric>

namespace tpo::runtime {
namespace {

constexpr int64_t mostBytes = int64_t{8} << 20;

/// The arena as the all-gather should leave it: one slot for each rank, and no two words alike.
std::vector<uint32_t> expectedWords(int64_t bytes) {
  std::vector<uint32_t> words(bytes / sizeof(uint32_t));
  std::iota(words.begin(), words.end(), 1U);
  return words;
}

void run(Device &device, const std::function<void()> &enqueue) {
  {
    const CallScope scope(device);
    enqueue();
  }
  device.synchronize();
}

LinkTest timeAndCheck(Transport &transport, Device &device) {
  const Roster &roster = transport.watchdog()->roster();
  const int rank = roster.rank;
  const int size = roster.size();
  std::byte *arena = transport.sharedArena().data();
  const int64_t slotBytes = std::min<int64_t>(std::ssize(transport.sharedArena()), mostBytes) /
                            size / linkTestBytesPerRank * linkTestBytesPerRank;
  const std::vector<uint32_t> expected = expectedWords(size * slotBytes);
  const auto slotOf = [&](const std::vector<uint32_t> &words, int owner) {
    return std::as_bytes(std::span(words)).data() + (owner * slotBytes);
  };
  const auto copy = [&](const ByteCopy &bytes) {
    run(device, [&] { device.copy(plan::computeLane, {&bytes, 1}); });
  };

  copy({arena + (rank * slotBytes), slotOf(expected, rank), slotBytes});
  const double micros = timeAllGather(transport, device, slotBytes, 1);

  std::vector<uint32_t> arrived(expected.size());
  copy({arrived.data(), arena, size * slotBytes});
  for (int sender = 0; sender < size; ++sender)
    if (std::memcmp(slotOf(arrived, sender), slotOf(expected, sender), slotBytes) != 0)
      throw Error(ErrorKind::Device, "a test transfer from rank ", sender, " to rank ", rank,
                  " delivered wrong bytes");
  return {(size - 1) * slotBytes, micros};
}

} // namespace

double timeAllGather(Transport &transport, Device &device, int64_t slotBytes, int repeats) {
  const Roster &roster = transport.watchdog()->roster();
  const int rank = roster.rank;
  const int size = roster.size();
  std::vector<Message> messages;
  for (int distance = 1; distance < size; ++distance)
    messages.push_back({(rank + distance) % size,
                        transport.sharedArena().data() + (rank * slotBytes), rank * slotBytes,
                        slotBytes, (rank + size - distance) % size * slotBytes, slotBytes});
  const auto gather = [&](int count) {
    run(device, [&] {
      for (int turn = 0; turn < count; ++turn)
        transport.collective(plan::computeLane, plan::CollectiveKind::AllGather, size * slotBytes,
                             messages);
      device.seal({}, roster.own().seal());
    });
  };

  // The first pays for whatever is set up on first use, and brings the ranks into step.
  gather(1);
  const auto start = std::chrono::steady_clock::now();
  gather(repeats);
  const std::chrono::duration<double, std::micro> time = std::chrono::steady_clock::now() - start;
  if (std::optional<Error> failure = transport.watchdog()->failure())
    throw std::move(*failure);
  return time.count() / repeats;
}

LinkTest testLink(Transport &transport, Device &device) {
  try {
    return timeAndCheck(transport, device);
  } catch (const Error &error) {
    transport.watchdog()->fail(error);
    throw;
  }
}

} // namespace tpo::runtime
