#include "transport/LinkTest.h"

#include "transport/Collectives.h"
#include "transport/ReadyFlags.h"
#include "transport/watchdog/Watchdog.h"

#include <cstring>
#include <numeric>

namespace tpo::runtime {
namespace {

constexpr int64_t mostBytes = int64_t{8} << 20;
constexpr int sendLane = 1;

/// The all-gather of the slots, in each of the ways that rows can move.
class SlotGather {
public:
  SlotGather(Transport &transport, Device &device, int64_t slotBytes)
      : transport(transport), device(device), watchdog(*transport.watchdog()),
        rank(watchdog.roster().rank), size(watchdog.roster().size()), slotBytes(slotBytes) {
    for (int owner = 0; owner < size; ++owner)
      slots.push_back(transport.sharedArena().subspan(owner * slotBytes, slotBytes));
    for (int distance = 1; distance < size; ++distance) {
      const int peer = (rank + distance) % size;
      messages.push_back({peer, slots[rank].data(), rank * slotBytes, slotBytes,
                          (rank + size - distance) % size * slotBytes, slotBytes});
      flags.push_back({peer, sendLane, initialCount});
    }
  }

  /// Returns once the device has run it.
  void run(const std::function<void()> &enqueue) {
    try {
      {
        const CallScope scope(device);
        enqueue();
        device.seal({}, watchdog.roster().own().seal());
      }
      device.synchronize();
    } catch (const Error &error) {
      watchdog.fail(error);
    }
    if (std::optional<Error> failure = watchdog.failure())
      throw std::move(*failure);
  }

  double time(int repeats, const std::function<void()> &enqueue) {
    // The first pays for whatever is set up on first use, and brings the ranks into step.
    run(enqueue);
    const auto start = std::chrono::steady_clock::now();
    run([&] {
      for (int turn = 0; turn < repeats; ++turn)
        enqueue();
    });
    const std::chrono::duration<double, std::micro> span = std::chrono::steady_clock::now() - start;
    return span.count() / repeats;
  }

  void whole() {
    if (Collectives *nccl = transport.collectives())
      nccl->run(plan::computeLane, {.pieces = slots});
    else
      transport.collective(plan::computeLane, plan::CollectiveKind::AllGather, size * slotBytes,
                           messages);
  }

  void scatter() {
    transport.collectives()->run(plan::computeLane, {plan::CollectiveKind::ReduceScatter,
                                                     plan::DType::BF16, slots, slots[rank].data()});
  }

  void flagged(int sends) {
    ReadyFlags &ready = *transport.readyFlags();
    if (!kernels) {
      kernels = device.createKernels(noPlan);
      kernels->setAbortFlag(addressOf(watchdog.roster().own().isReleased));
    }
    std::vector<CounterValue> waits;
    for (SignalCount &flag : flags) {
      ++flag.value;
      waits.push_back(ready.inKernelWaitFor(flag));
    }
    device.order(plan::computeLane, sendLane);
    ready.enter(plan::computeLane);
    for (int turn = 0; turn < sends; ++turn)
      transport.send(sendLane, messages);
    ready.raise(sendLane, flags);
    kernels->useLane(plan::computeLane, /*isBesideGroup=*/false);
    kernels->waitInKernel(waits);
    device.order(sendLane, plan::computeLane);
  }

  /// Plans count their flags from the start.
  void lowerFlags() {
    for (SignalCount &flag : flags)
      flag.value = initialCount;
    run([&] {
      barrier();
      transport.readyFlags()->raise(plan::computeLane, flags);
      barrier();
    });
  }

  /// Has `gather` move words that begin at `firstWord`, of which no two are alike.
  void check(uint32_t firstWord, const std::function<void()> &gather) {
    std::vector<uint32_t> words(size * slotBytes / sizeof(uint32_t));
    std::iota(words.begin(), words.end(), firstWord);
    const std::byte *expected = std::as_bytes(std::span(words)).data();
    std::vector<std::byte> arrived(size * slotBytes);
    const auto copy = [&](const ByteCopy &bytes) { device.copy(plan::computeLane, {&bytes, 1}); };

    run([&] {
      copy({slots[rank].data(), expected + (rank * slotBytes), slotBytes});
      barrier();
    });
    run(gather);
    run([&] { copy({arrived.data(), slots.front().data(), size * slotBytes}); });
    for (int sender = 0; sender < size; ++sender)
      if (const int64_t offset = sender * slotBytes;
          std::memcmp(arrived.data() + offset, expected + offset, slotBytes) != 0)
        run([&] {
          throw Error(ErrorKind::Device, "a test transfer from rank ", sender, " to rank ", rank,
                      " delivered wrong bytes");
        });
  }

private:
  void barrier() {
    transport.collective(plan::computeLane, plan::CollectiveKind::AllGather, 0, {});
  }

  Transport &transport;
  Device &device;
  Watchdog &watchdog;
  const int rank;
  const int size;
  const int64_t slotBytes;
  std::vector<std::span<std::byte>> slots;
  std::vector<Message> messages;
  std::vector<SignalCount> flags;
  const plan::Plan noPlan{};
  std::unique_ptr<Kernels> kernels;
};

} // namespace

double timeAllGather(Transport &transport, Device &device, int64_t slotBytes, int repeats) {
  SlotGather gather(transport, device, slotBytes);
  return gather.time(repeats, [&] { gather.whole(); });
}

double timeReduceScatter(Transport &transport, Device &device, int64_t slotBytes, int repeats) {
  SlotGather gather(transport, device, slotBytes);
  return gather.time(repeats, [&] { gather.scatter(); });
}

double timeFlaggedGather(Transport &transport, Device &device, int64_t slotBytes, int repeats,
                         int sends) {
  SlotGather gather(transport, device, slotBytes);
  const double micros = gather.time(repeats, [&] { gather.flagged(sends); });
  gather.lowerFlags();
  return micros;
}

LinkTest testLink(Transport &transport, Device &device, bool usesFlags) {
  const int size = transport.watchdog()->roster().size();
  const int64_t slotBytes = std::min<int64_t>(std::ssize(transport.sharedArena()), mostBytes) /
                            size / linkTestBytesPerRank * linkTestBytesPerRank;
  // Whatever an earlier test left in the arena must not pass.
  const uint32_t firstWord = transport.collectives() ? 3U << 30U : 1;
  SlotGather gather(transport, device, slotBytes);
  gather.check(firstWord, [&] { gather.whole(); });
  if (usesFlags) {
    gather.check(1U << 30U, [&] { gather.flagged(1); });
    gather.lowerFlags();
  }
  return {(size - 1) * slotBytes, gather.time(1, [&] { gather.whole(); })};
}

} // namespace tpo::runtime
