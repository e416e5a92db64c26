#pragma once

#include "transport/Transport.h"

namespace tpo::runtime {

struct LinkTest {
  /// What this rank sent, to all its peers together.
  int64_t bytes = 0;
  double micros = 0;
};

/// The least arena that the link test needs, for each rank of the group.
constexpr int64_t linkTestBytesPerRank = plan::bufferAlignmentBytes;

/// The host's time for one of `repeats` all-gathers, of a slot for each rank at the start of the
/// arena. All ranks call this together. Throws `Error`.
double timeAllGather(Transport &transport, Device &device, int64_t slotBytes, int repeats);

/// Times an all-gather, and checks every byte that it delivers: peer access can be granted and
/// still lose writes, as it does behind some IOMMUs. All ranks call this together. Throws `Error`,
/// and then the transport is broken.
LinkTest testLink(Transport &transport, Device &device);

} // namespace tpo::runtime
