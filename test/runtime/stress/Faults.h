// Transports that lose signals on purpose, around the real one.
#pragma once

#include "harness/Delays.h"

namespace tpo::stress {

/// The signals from one rank to another, of which one can get lost.
struct Loss {
  int sender = 0;
  int receiver = 0;
  /// Counts from 1. With 0, none is lost.
  int64_t lostSignal = 0;
  /// Counted up by the sender.
  int64_t signals = 0;
};

/// `loss` must outlive the session.
harness::SessionOptions withLoss(harness::SessionOptions options, Loss &loss);

/// The same for the kernels that move rows, on a GPU. It counts collectives for signals, and loses
/// the flags and pushed rows of that one and of all later ones.
harness::SessionOptions withSeveredLink(harness::SessionOptions options, Loss &loss);

} // namespace tpo::stress
