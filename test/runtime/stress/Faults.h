// Transports that misbehave on purpose, around the real one.
#pragma once

#include "harness/Session.h"

namespace tpo::stress {

/// Change these only while no rank is launching.
struct Delays {
  bool isOn = false;
  uint64_t seed = 0;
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
harness::SessionOptions withDelays(harness::SessionOptions options, const Delays &delays);

/// `loss` must outlive the session.
harness::SessionOptions withLoss(harness::SessionOptions options, Loss &loss);

} // namespace tpo::stress
