// Transports for timing one rank on a GPU of its own. When that rank signals the peer k away, the
// same signal arrives from the peer -k away. The executor and the plan are the production ones.
#pragma once

#include "transport/ControlBlock.h"
#include "transport/PeerMemory.h"
#include "transport/ReadyFlagCopier.h"
#include "transport/ReadyFlags.h"
#include "transport/mirror/Recording.h"

#include <bitset>
#include <functional>

namespace tpo::runtime {

/// The signals of rank 0, whose peers mirror it. Subclasses stand in for the link.
class MirrorTransport : public Transport, private ReadyFlags, protected PeerMemory {
public:
  /// The mailboxes start with `mail` in every word.
  MirrorTransport(std::shared_ptr<Device> owner, int ranks, int64_t arenaBytes, uint32_t mail = 0);

  [[nodiscard]] std::span<std::byte> sharedArena() const override {
    return {arena.get(), static_cast<size_t>(arenaBytes)};
  }
  [[nodiscard]] ReadyFlags *readyFlags() override {
    return device->isAsynchronous() ? this : nullptr;
  }
  void signal(int lane, std::span<const SignalCount> counts) override;
  void wait(int lane, std::span<const SignalCount> counts) override;
  [[nodiscard]] PeerMemory *peerMemory() override {
    return DirectArea::isNeeded(*device, ranks) ? this : nullptr;
  }

protected:
  [[nodiscard]] plan::DirectSupport support() const override { return device->directSupport(); }
  [[nodiscard]] const PeerLinks &links() const override { return peerLinks; }
  /// Reads what the peers would be reading, which gives the same traffic in device memory.
  void locate(std::span<const Pull> pulls, std::span<const std::byte *> addresses) override;
  /// Comes before the copies that raise `count` ready flags.
  virtual void holdFlags(int /*lane*/, size_t /*count*/) {}

  const std::shared_ptr<Device> device;
  std::vector<ByteCopy> copies;
  PeerLinks peerLinks;

private:
  void enter(int lane) override;
  void raise(int lane, std::span<const SignalCount> counts) override;
  [[nodiscard]] CounterValue inKernelWaitFor(const SignalCount &count) const override;

  int ranks;
  int64_t arenaBytes;
  Memory arena;
  std::shared_ptr<ControlBlock> controlBlock;
  ReadyFlagCopier copier;
  std::vector<CounterValue> counters;
};

/// How long transfers on a paced link last.
struct Pace {
  /// The clock's two ends, on the host and on the device. No transfer may need more of them.
  Memory clockSource;
  Memory clockSink;
  int64_t clockBytes = 0;
  /// What host-to-device copies achieve.
  double hostBytesPerMicro = 0;
  /// What a stream loses by putting any copy between two kernels.
  double copyOverheadMicros = 0;
  double linkBytesPerMicro = 0;
  std::function<double(plan::CollectiveKind, int64_t wholeBytes)> collectiveMicros;
  /// What each copy, of rows or of a flag, takes beyond what one from the host does.
  double copyMicros = 0;
  /// Each access of a kernel to a peer that depends on the one before.
  double hopMicros = 0;
};

/// Emulates the timing of a fast link. No rows move: each copy of a send becomes a host-to-device
/// copy, which uses no SM, scaled to last as long. A kernel that moves rows takes them from device
/// memory, and waits as long. Results are meaningless.
class PacedTransport final : public MirrorTransport {
public:
  /// `pace` may change between launches.
  PacedTransport(std::shared_ptr<Device> owner, int ranks, int64_t arenaBytes, const Pace &pace)
      : MirrorTransport(std::move(owner), ranks, arenaBytes), pace(pace) {}

  void send(int lane, std::span<const Message> messages) override;
  void collective(int lane, plan::CollectiveKind kind, int64_t wholeBytes,
                  std::span<const Message> messages) override;

  /// A replay finds the signals raised, but each wait still follows this rank's own signal.
  [[nodiscard]] const char *whyNotCapturable() const override { return nullptr; }

private:
  void meet() override;
  void holdFlags(int lane, size_t count) override;
  void addTick(double micros);

  const Pace &pace;
};

/// Moves every message over the host link, at its true size: the peers' from a recording, and this
/// rank's into host memory. Results are those of the recorded run.
class ReplayTransport final : public MirrorTransport {
public:
  /// Outgoing messages land in `outbox`, where `recording.outgoing` has them.
  ReplayTransport(std::shared_ptr<Device> owner, int ranks, int64_t arenaBytes,
                  const Recording &recording, std::byte *outbox);

  void send(int lane, std::span<const Message> messages) override;
  void collective(int lane, plan::CollectiveKind kind, int64_t wholeBytes,
                  std::span<const Message> messages) override;

private:
  /// A kernel reads the recording where it lies.
  void locate(std::span<const Pull> pulls, std::span<const std::byte *> addresses) override;
  /// The copy engine brings the peers' rows while the kernel waits for them.
  void expectPushes(const ExchangeCall &exchange) override;
  const Recording::Exchange &takeExchange();

  const Recording &recording;
  std::byte *outbox;
  size_t nextExchange = 0;
  /// In host memory, for the rows that this rank pushes.
  Memory peersMailbox;
  /// As `DirectBoard::turns` will be at the next kernel.
  std::bitset<plan::maxPushedRows> turns;
};

} // namespace tpo::runtime
