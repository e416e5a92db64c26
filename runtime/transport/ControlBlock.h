// The host memory that a rank shares with its peers, its device and its watchdog.
#pragma once

#include "transport/Transport.h"

#include <atomic>
#include <chrono>

namespace tpo::runtime {

/// What a rank is about to launch. All ranks' claims must be equal.
struct Claim {
  enum class Kind : uint64_t { Forward, Backward, Capture, Replay, Barrier, Trial };

  Kind kind = Kind::Forward;
  uint64_t planDigest = 0;
  uint64_t batchDigest = 0;
  int64_t tokens = 0;
  // See tpo_group_set_tag.
  uint64_t caller = 0;
  uint64_t content = 0;

  bool operator==(const Claim &) const = default;
};

/// An error in a form that can pass between processes.
struct Cause {
  static Cause of(const Error &error, int origin);
  [[nodiscard]] std::string_view message() const;

  ErrorKind kind = ErrorKind::Device;
  /// The rank that met it.
  int32_t origin = 0;
  std::array<char, 504> text{};
};

/// How far a rank has come. Ranks run the same steps, so the one that holds up the others has come
/// least far.
struct alignas(8) Progress {
  uint32_t calls = 0;
  /// In the transport's own measure.
  uint32_t steps = 0;

  [[nodiscard]] bool isBehind(const Progress &other) const {
    return static_cast<int32_t>(calls != other.calls ? calls - other.calls : steps - other.steps) <
           0;
  }
  bool operator==(const Progress &) const = default;
};

/// What a rank tells the others. It has one writer, and no lock that a dying rank could keep.
struct Notice {
  enum class State : uint32_t { Present, Failed, Left };

  /// No rank is more than one launch ahead of another.
  Claim &claimOf(uint64_t launch) { return claims[launch % claims.size()]; }

  std::atomic<State> state;
  /// Written before `state` becomes `Failed`.
  Cause cause;
  std::atomic<Progress> progress;
  std::atomic<uint64_t> launches;
  /// Each is written before `launches` counts it.
  std::array<Claim, 2> claims;
  /// The `AwaitedRows::ordinal` at which its device has stood for a while, or 0.
  std::atomic<uint64_t> stalledAt;
};

/// Wakes the one thread that waits for something in a control block.
class Bell {
public:
  /// After the change.
  void ring();

  /// May return before `isReady()` holds and before `timeout` has passed.
  template <typename Predicate>
  void sleepUnless(const Predicate &isReady, std::chrono::nanoseconds timeout) {
    const uint32_t heard = rings;
    hasSleeper = true;
    if (!isReady())
      sleep(heard, timeout);
    hasSleeper = false;
  }

private:
  void sleep(uint32_t heard, std::chrono::nanoseconds timeout);

  std::atomic<uint32_t> rings;
  std::atomic<bool> hasSleeper;
};

/// Signals from one peer's channel, as its device writes them.
struct alignas(8) Counter {
  std::atomic<uint32_t> value = initialCount;
  /// The step that wrote it; see `StepMark`.
  std::atomic<uint32_t> mark;
};

template <typename Each>
using ByChannelAndSender = std::array<std::array<Each, plan::maxRanks>, channelCount>;

using ReadyFlagWords = std::array<uint32_t, size_t{plan::maxLanes} * plan::maxRanks>;

/// Counters lie in host memory so that the watchdog can read them, and end a wait on them, with no
/// help from a device whose queues are all blocked.
struct alignas(4096) ControlBlock {
  ControlBlock();

  [[nodiscard]] Seal seal();

  Notice notice;
  Bell bell;
  /// Set by any rank, once its notice has the cause.
  std::atomic<uint32_t> isBroken;
  /// Set by this rank, once every control block is broken. See `Kernels::setAbortFlag`.
  std::atomic<uint32_t> isReleased;
  /// Written by this rank's device.
  std::atomic<uint32_t> callsEnded;
  std::atomic<uint32_t> mark;
  /// See `PeerLinks::stalledAt`.
  std::atomic<uint32_t> kernelMark;

  ByChannelAndSender<Counter> counters;
  /// For each of `counters`, the latest value whose write has been enqueued.
  ByChannelAndSender<std::atomic<uint32_t>> enqueued;
  /// The same for ready flags.
  ByChannelAndSender<std::atomic<uint32_t>> enqueuedReadyFlags;
  /// What graphs use in place of `counters`. Each replay leaves these as it found them.
  ByChannelAndSender<Counter> replayed;
  /// By sender: that it has reset its `replayed`.
  std::array<Counter, plan::maxRanks> hasReset;
  /// For the watchdog: the ready flags as it has read them, and as it writes them to end all waits.
  ReadyFlagWords readyFlagsSeen;
  ReadyFlagWords readyFlagsReleased;
};

/// For a device to read or write.
inline uint32_t *addressOf(std::atomic<uint32_t> &word) {
  static_assert(sizeof(word) == sizeof(uint32_t) && std::atomic<Progress>::is_always_lock_free);
  return reinterpret_cast<uint32_t *>(&word);
}

/// Lets `device` use `controlBlock` while the result lives.
std::shared_ptr<ControlBlock> pinControlBlock(Device &device,
                                              const std::shared_ptr<ControlBlock> &controlBlock);

/// The control blocks of a whole group, as one rank sees them.
class Roster {
public:
  Roster(int rank, std::vector<std::shared_ptr<ControlBlock>> controlBlocks)
      : rank(rank), controlBlocks(std::move(controlBlocks)) {}
  virtual ~Roster() = default;

  [[nodiscard]] int size() const { return static_cast<int>(controlBlocks.size()); }
  [[nodiscard]] ControlBlock &controlBlockOf(int member) const { return *controlBlocks[member]; }
  [[nodiscard]] ControlBlock &own() const { return controlBlockOf(rank); }

  /// Makes this rank's notice known. A failure then breaks every control block.
  virtual void publish() noexcept = 0;
  /// Also true of a peer that has left.
  [[nodiscard]] virtual bool hasVanished(int peer) const = 0;
  /// Returns once the peers' control blocks are broken too, or it is no use waiting for that.
  virtual void awaitAcknowledgements() const {}

  const int rank;

private:
  std::vector<std::shared_ptr<ControlBlock>> controlBlocks;
};

} // namespace tpo::runtime
