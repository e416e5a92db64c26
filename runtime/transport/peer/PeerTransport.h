#pragma once

#include "transport/Bootstrap.h"
#include "transport/PeerMemory.h"
#include "transport/ReadyFlagCopier.h"
#include "transport/ReadyFlags.h"
#include "transport/watchdog/Watchdog.h"

namespace tpo::runtime {

/// Ranks of one host, which copy straight into each other's arenas and signal through each other's
/// control blocks.
class PeerTransport final : public Transport, private ReadyFlags, private PeerMemory {
public:
  /// All ranks call this together. Throws `Error` on all of them if one cannot reach another.
  static std::unique_ptr<Transport> connect(const Bootstrap &bootstrap,
                                            std::span<const Place> places,
                                            const std::shared_ptr<Device> &device,
                                            int64_t arenaBytes);

  /// `sharesProcess` says whether any two ranks of the group do.
  PeerTransport(std::shared_ptr<Device> owner, std::shared_ptr<Roster> group,
                std::vector<Memory> arenas, int64_t arenaBytes, bool sharesProcess,
                plan::DirectSupport leastSupport);
  ~PeerTransport() override;

  [[nodiscard]] std::span<std::byte> sharedArena() const override;
  void send(int lane, std::span<const Message> messages) override;
  void signal(int lane, std::span<const SignalCount> counts) override;
  void wait(int lane, std::span<const SignalCount> counts) override;
  void collective(int lane, plan::CollectiveKind kind, int64_t wholeBytes,
                  std::span<const Message> messages) override;

  [[nodiscard]] ReadyFlags *readyFlags() override { return copier ? this : nullptr; }
  [[nodiscard]] PeerMemory *peerMemory() override {
    return leastSupport == plan::DirectSupport::None ? nullptr : this;
  }
  [[nodiscard]] Watchdog *watchdog() override { return &guard; }
  [[nodiscard]] const char *whyNotCapturable() const override;
  void beginCapture() override;
  void endCapture() override;

private:
  void enter(int lane) override;
  void raise(int lane, std::span<const SignalCount> counts) override;
  [[nodiscard]] CounterValue inKernelWaitFor(const SignalCount &count) const override;
  void expect(std::span<const SignalCount> counts, std::span<const plan::Range> tokens) override;
  void leave() override;

  [[nodiscard]] plan::DirectSupport support() const override { return leastSupport; }
  [[nodiscard]] const PeerLinks &links() const override { return peerLinks; }
  void locate(std::span<const Pull> pulls, std::span<const std::byte *> addresses) override;
  void meet() override;
  void openLinks();

  using Enqueued = ByChannelAndSender<std::atomic<uint32_t>> ControlBlock::*;
  /// The two halves of `waitsOnHost`.
  void noteEnqueued(Enqueued table, std::span<const SignalCount> counts);
  void awaitEnqueued(Enqueued table, std::span<const SignalCount> counts);

  [[nodiscard]] Counter &counter(int receiver, int sender, int channel) const;
  /// The counters that a signal writes, and those that a wait reads.
  std::span<const CounterValue> outgoing(std::span<const SignalCount> counts);
  std::span<const CounterValue> incoming(std::span<const SignalCount> counts);
  void barrier(int lane);
  [[nodiscard]] Watchdog::Observation observe() const;
  [[nodiscard]] std::optional<AwaitedRows> findAwaitedRows() const;
  void release();
  void releaseReadyFlags();

  const std::shared_ptr<Device> device;
  const std::shared_ptr<Roster> roster;
  const int rank;
  const std::vector<Memory> arenas;
  const int64_t arenaBytes;
  /// Whether a wait goes to the device only once the peer has enqueued the signal that ends it. For
  /// the CPU that is the whole wait. Threads of one process share hardware queues and load kernels
  /// under one lock, and so need all their work enqueued in one dependency order.
  const bool waitsOnHost;
  /// Only for a device that runs ahead of the host.
  std::optional<ReadyFlagCopier> copier;
  ReadyFlagLog readyFlagLog;
  const plan::DirectSupport leastSupport;
  PeerLinks peerLinks;

  bool isCapturing = false;
  uint32_t barriers = initialCount;
  uint32_t capturedBarriers = initialCount;
  uint32_t functionsLeft = initialCount;
  std::vector<SignalCount> barrierCounts;
  std::vector<ByteCopy> copies;
  std::vector<CounterValue> counters;
  std::vector<CounterValue> awaited;
  /// These belong to the watchdog's threads.
  std::vector<std::pair<Counter *, uint32_t>> releases;
  bool hasReleasedReadyFlags = false;
  /// Last, since its thread uses the rest.
  Watchdog guard;
};

} // namespace tpo::runtime
