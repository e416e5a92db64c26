// Transports that misbehave on purpose, around the real one.
#pragma once

#include "harness/Session.h"

#include <atomic>

namespace tpo::stress {

struct Delays {
  /// Change these two only while no rank is launching.
  bool isOn = false;
  uint64_t seed = 0;

  /// By rank, of functions that use ready flags.
  std::array<std::atomic<int64_t>, plan::maxRanks> functionsEnqueued{};
  /// Whether a rank went on while a peer's kernel could still lack what it waits for.
  std::atomic<bool> hasLeftEarly = false;
};

/// The signals from one rank to another, of which one can get lost.
struct Loss {
  int sender = 0;
  int receiver = 0;
  /// Counts from 1. With 0, none is lost.
  int64_t lostSignal = 0;
  /// Counted up by the sender.
  int64_t signals = 0;
};

/// Ranks that sleep, and on a GPU also hold up a lane, at random points of their transfers.
/// `delays` must outlive the session.
harness::SessionOptions withDelays(harness::SessionOptions options, Delays &delays);

/// `loss` must outlive the session.
harness::SessionOptions withLoss(harness::SessionOptions options, Loss &loss);

/// The same for the kernels that move rows, on a GPU. It counts collectives for signals, and loses
/// the flags and pushed rows of that one and of all later ones.
harness::SessionOptions withSeveredLink(harness::SessionOptions options, Loss &loss);

} // namespace tpo::stress
