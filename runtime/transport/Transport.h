#pragma once

#include "device/Device.h"

namespace tpo::runtime {

class Collectives;
class PeerMemory;
class ReadyFlags;
class Watchdog;

struct Message {
  int receiver = 0;
  const std::byte *source = nullptr;
  /// Into the receiver's shared arena.
  int64_t offsetBytes = 0;
  int64_t bytes = 0;
  /// Every rank runs the same steps, so a message arrives in this step too: from the rank that is
  /// as far behind this one as the receiver is ahead. Only a two-sided transport is told where it
  /// goes.
  int64_t arrivalOffsetBytes = 0;
  int64_t arrivalBytes = 0;
};

/// A point in the stream of signals between this rank and one peer.
struct SignalCount {
  int peer = 0;
  /// The signalling lane, or `collectiveChannel`.
  int channel = 0;
  uint32_t value = 0;
};

constexpr int collectiveChannel = plan::maxLanes;
constexpr int channelCount = collectiveChannel + 1;
/// Counters start just short of wrapping, so that every run exercises the wrap.
constexpr uint32_t initialCount = 0xFFFFFFFBU;

/// A wait for `peer` that will never end.
struct PeerError : Error {
  template <typename... Pieces>
  explicit PeerError(int peer, const Pieces &...pieces)
      : Error(ErrorKind::Timeout, pieces...), peer(peer) {}

  int peer;
};

/// How rows and signals get from one rank to another.
class Transport {
public:
  virtual ~Transport() = default;

  /// This rank's memory that peers write to.
  [[nodiscard]] virtual std::span<std::byte> sharedArena() const = 0;

  /// One message for each peer of the step. A message may be empty.
  virtual void send(int lane, std::span<const Message> messages) = 0;
  virtual void signal(int lane, std::span<const SignalCount> counts) = 0;
  virtual void wait(int lane, std::span<const SignalCount> counts) = 0;
  /// One message for every peer, between two barriers. `wholeBytes` is the size of the gathered or
  /// unreduced tensor. Within a function, all go to one lane.
  virtual void collective(int lane, plan::CollectiveKind kind, int64_t wholeBytes,
                          std::span<const Message> messages) = 0;

  /// Whether a send also receives, in kernels of the transport's own. Its signals and waits do
  /// nothing: the caller orders a wait after this rank's own signal. No kernel may spin beside it.
  [[nodiscard]] virtual bool isTwoSided() const { return false; }
  /// Null unless the transport is NCCL.
  [[nodiscard]] virtual Collectives *collectives() { return nullptr; }
  /// Null if kernels cannot poll its signals. All ranks agree on that.
  [[nodiscard]] virtual ReadyFlags *readyFlags() { return nullptr; }
  /// Null if kernels cannot reach the peers' memory. All ranks agree on that too.
  [[nodiscard]] virtual PeerMemory *peerMemory() { return nullptr; }
  /// Null for a transport that has no real peers.
  [[nodiscard]] virtual Watchdog *watchdog() { return nullptr; }

  /// Why a launch cannot be captured in a graph. Null if it can.
  [[nodiscard]] virtual const char *whyNotCapturable() const {
    return "this transport does not support it";
  }
  /// Between these two, signals count from `initialCount`, and the work can be replayed.
  virtual void beginCapture() {}
  virtual void endCapture() {}
};

} // namespace tpo::runtime
