#include "transport/nccl/NcclTransport.h"

#include "transport/nccl/Relay.h"
#include "transport/nccl/Sockets.h"
#include "transport/watchdog/Watchdog.h"

namespace tpo::runtime {
namespace {

class NcclTransport final : public Transport {
public:
  NcclTransport(std::shared_ptr<Device> owner, std::unique_ptr<Communicator> link,
                std::shared_ptr<Roster> group, int64_t arenaBytes)
      : device(std::move(owner)), roster(std::move(group)), arena(device->allocate(arenaBytes)),
        arenaBytes(arenaBytes), communicator(std::move(link)),
        guard(roster, {[this] { return observe(); }, [this] { communicator->abort(); }}) {
    exchanges.reserve(roster->size());
  }

  // Work that a failure left on the device needs the watchdog to run out.
  ~NcclTransport() override { device->drain(); }

  [[nodiscard]] std::span<std::byte> sharedArena() const override {
    return {arena.get(), static_cast<size_t>(arenaBytes)};
  }

  void send(int lane, std::span<const Message> messages) override {
    const int size = roster->size();
    exchanges.clear();
    for (const Message &message : messages)
      if (message.bytes > 0 || message.arrivalBytes > 0)
        exchanges.push_back(
            {message.receiver,
             {message.source, static_cast<size_t>(message.bytes)},
             ((2 * roster->rank) + size - message.receiver) % size,
             sharedArena().subspan(message.arrivalOffsetBytes, message.arrivalBytes)});
    if (exchanges.empty())
      return;
    const CounterValue mark{addressOf(roster->own().mark), guard.step.encode()};
    device->writeCounters(lane, {&mark, 1});
    try {
      communicator->exchange(exchanges, device->streamOf(lane));
    } catch (const Error &error) {
      guard.explain(error);
    }
  }

  // Nothing lands here before this rank has posted its receive, so no barrier is needed.
  void collective(int lane, plan::CollectiveKind /*kind*/, int64_t /*wholeBytes*/,
                  std::span<const Message> messages) override {
    send(lane, messages);
  }

  void signal(int /*lane*/, std::span<const SignalCount> /*counts*/) override {}
  void wait(int /*lane*/, std::span<const SignalCount> /*counts*/) override {}
  [[nodiscard]] bool isTwoSided() const override { return true; }
  [[nodiscard]] Watchdog *watchdog() override { return &guard; }
  [[nodiscard]] const char *whyNotCapturable() const override { return nullptr; }

private:
  /// The mark stays from a call's first exchange until its seal.
  [[nodiscard]] Watchdog::Observation observe() const {
    const uint32_t mark = roster->own().mark;
    return {mark, mark};
  }

  const std::shared_ptr<Device> device;
  const std::shared_ptr<Roster> roster;
  const Memory arena;
  const int64_t arenaBytes;
  const std::unique_ptr<Communicator> communicator;
  std::vector<Communicator::Exchange> exchanges;
  /// Last, since its thread uses the rest.
  Watchdog guard;
};

} // namespace

std::unique_ptr<Transport> createNcclTransport(const Bootstrap &bootstrap, bool isOneHost,
                                               const std::shared_ptr<Device> &device,
                                               std::unique_ptr<Communicator> communicator,
                                               int64_t arenaBytes) {
  // NCCL cannot say which rank it waits for, and cannot compare claims without waiting for the GPU.
  std::vector<Descriptor> sockets = connectSockets(bootstrap, isOneHost);
  std::unique_ptr<Transport> transport;
  bootstrap.together([&] {
    transport = std::make_unique<NcclTransport>(
        device, std::move(communicator),
        createRelay(bootstrap.rank, pinControlBlock(*device, std::make_shared<ControlBlock>()),
                    std::move(sockets)),
        arenaBytes);
  });
  return transport;
}

} // namespace tpo::runtime
