#include "transport/nccl/NcclTransport.h"

#include "transport/nccl/Relay.h"
#include "transport/nccl/Sockets.h"
#include "transport/watchdog/Watchdog.h"

namespace tpo::runtime {
namespace {

/// What the transport has of its own when it is a group's only one.
struct NcclHome {
  NcclHome(std::shared_ptr<Device> owner, std::shared_ptr<Roster> roster, int64_t arenaBytes)
      : device(std::move(owner)), arena(device->allocate(arenaBytes)),
        guard(std::move(roster), {[] { return Watchdog::Observation{}; }, [] {}}) {}
  NcclHome(const NcclHome &) = delete;
  NcclHome &operator=(const NcclHome &) = delete;
  // Work that a failure left on the device needs the watchdog to run out.
  ~NcclHome() { device->drain(); }

  const std::shared_ptr<Device> device;
  const Memory arena;
  Watchdog guard;
};

class NcclTransport final : public Transport, private Collectives {
public:
  NcclTransport(std::shared_ptr<Device> device, std::shared_ptr<Communicator> link, int sms,
                std::span<std::byte> arena, Watchdog &guard, std::unique_ptr<NcclHome> home)
      : device(std::move(device)), communicator(*link), sms(sms), arena(arena), guard(guard),
        home(std::move(home)) {
    exchanges.reserve(guard.roster().size());
    // The watchdog is the last to need it.
    guard.watchNccl({[link] { return link->attachment->findError(); },
                     [link = std::move(link)] { link->attachment->abort(); }});
  }

  [[nodiscard]] std::span<std::byte> sharedArena() const override { return arena; }

  void send(int lane, std::span<const Message> messages) override {
    const int size = guard.roster().size();
    exchanges.clear();
    for (const Message &message : messages)
      if (message.bytes > 0 || message.arrivalBytes > 0)
        exchanges.push_back({message.receiver,
                             {message.source, static_cast<size_t>(message.bytes)},
                             ((2 * guard.roster().rank) + size - message.receiver) % size,
                             arena.subspan(message.arrivalOffsetBytes, message.arrivalBytes)});
    if (!exchanges.empty())
      watched(lane, [&](void *stream) { communicator.exchange(exchanges, stream); });
  }

  // Nothing lands here before this rank has posted its receive, so no barrier is needed.
  void collective(int lane, plan::CollectiveKind /*kind*/, int64_t /*wholeBytes*/,
                  std::span<const Message> messages) override {
    send(lane, messages);
  }

  void signal(int /*lane*/, std::span<const SignalCount> /*counts*/) override {}
  void wait(int /*lane*/, std::span<const SignalCount> /*counts*/) override {}
  [[nodiscard]] bool isTwoSided() const override { return true; }
  [[nodiscard]] Collectives *collectives() override { return this; }
  [[nodiscard]] Watchdog *watchdog() override { return &guard; }
  [[nodiscard]] const char *whyNotCapturable() const override { return nullptr; }

private:
  void run(int lane, const CollectiveCall &call) override {
    if (std::ranges::any_of(call.pieces, [](const auto &piece) { return !piece.empty(); }))
      watched(lane, [&](void *stream) { communicator.run(call, stream); });
  }

  [[nodiscard]] int smsInUse() const override { return sms; }

  /// Either the device or this thread may be left waiting, so the watchdog hears from both. The
  /// device's mark stays until the next one, or the call's seal.
  void watched(int lane, const auto &enqueue) {
    const uint32_t step = guard.step.encode();
    const CounterValue mark{addressOf(guard.roster().own().mark), step | StepMark::inNccl};
    device->writeCounters(lane, {&mark, 1});
    // NCCL launches from a thread of its own, for which cudaStreamPerThread is another stream.
    constexpr uintptr_t perThreadStream = 2;
    const bool movesAside = reinterpret_cast<uintptr_t>(device->streamOf(lane)) == perThreadStream;
    const int used = movesAside ? plan::maxLanes - 1 : lane;
    if (movesAside)
      device->order(lane, used);
    guard.callsNcclAt = step;
    try {
      enqueue(device->streamOf(used));
    } catch (const Error &error) {
      guard.callsNcclAt = 0;
      guard.explain(error);
    }
    guard.callsNcclAt = 0;
    if (movesAside)
      device->order(used, lane);
  }

  const std::shared_ptr<Device> device;
  Communicator &communicator;
  const int sms;
  const std::span<std::byte> arena;
  Watchdog &guard;
  std::vector<Communicator::Exchange> exchanges;
  /// Null beside another transport.
  const std::unique_ptr<NcclHome> home;
};

} // namespace

std::unique_ptr<Transport> createNcclTransport(const Bootstrap &bootstrap, bool isOneHost,
                                               const std::shared_ptr<Device> &device,
                                               std::shared_ptr<Communicator> communicator, int sms,
                                               int64_t arenaBytes) {
  // NCCL cannot say which rank it waits for, and cannot compare claims without waiting for the GPU.
  std::vector<Descriptor> sockets = connectSockets(bootstrap, isOneHost);
  std::unique_ptr<Transport> transport;
  bootstrap.together([&] {
    auto home = std::make_unique<NcclHome>(
        device,
        createRelay(bootstrap.rank, pinControlBlock(*device, std::make_shared<ControlBlock>()),
                    std::move(sockets)),
        arenaBytes);
    const std::span arena(home->arena.get(), static_cast<size_t>(arenaBytes));
    Watchdog &guard = home->guard;
    transport = std::make_unique<NcclTransport>(device, std::move(communicator), sms, arena, guard,
                                                std::move(home));
  });
  return transport;
}

std::unique_ptr<Transport> createNcclBeside(Transport &host, const std::shared_ptr<Device> &device,
                                            std::shared_ptr<Communicator> communicator, int sms) {
  return std::make_unique<NcclTransport>(device, std::move(communicator), sms, host.sharedArena(),
                                         *host.watchdog(), nullptr);
}

} // namespace tpo::runtime
