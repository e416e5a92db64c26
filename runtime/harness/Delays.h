// Random delays, which expose a missing wait in a run of all ranks.
#pragma once

#include "executor/Group.h"
#include "harness/Session.h"

#include <atomic>

namespace tpo::harness {

struct Delays {
  /// Change these two only while no rank is launching.
  bool isOn = false;
  uint64_t seed = 0;

  /// By rank, of functions that use ready flags.
  std::array<std::atomic<int64_t>, plan::maxRanks> functionsEnqueued{};
  /// Whether a rank went on while a peer's kernel could still lack what it waits for.
  std::atomic<bool> hasLeftEarly = false;
};

/// Ranks that sleep, and on a GPU also hold up a lane, at random points of their transfers.
/// `delays` must outlive the session.
SessionOptions withDelays(SessionOptions options, Delays &delays);

using Decorator =
    std::function<std::unique_ptr<runtime::Transport>(std::shared_ptr<runtime::Group>)>;

/// Gives each rank the transport that `decorate` puts around its usual group.
SessionOptions decorated(SessionOptions options, const Decorator &decorate);

} // namespace tpo::harness
