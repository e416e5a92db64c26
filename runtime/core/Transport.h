#pragma once

#include "core/Device.h"

namespace tpo::runtime {

struct Message {
  int receiver = 0;
  const std::byte *source = nullptr;
  /// Into the receiver's shared arena.
  int64_t offsetBytes = 0;
  int64_t bytes = 0;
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
  /// On the compute lane: one message for every peer, between two barriers. `wholeBytes` is the
  /// size of the gathered or unreduced tensor.
  virtual void collective(plan::CollectiveKind kind, int64_t wholeBytes,
                          std::span<const Message> messages) = 0;
  /// Tells the peers that this rank will not signal again.
  virtual void abandon() noexcept {}
};

} // namespace tpo::runtime
