// Transfers that test and time a transport. All ranks call these together, with a slot for each
// rank at the start of the arena. They throw `Error`, and then the transport is broken.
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

/// The host's time for one of `repeats` whole all-gathers, which are NCCL's own if it can.
double timeAllGather(Transport &transport, Device &device, int64_t slotBytes, int repeats);

/// The same for a reduce-scatter of bf16 numbers. The transport must be NCCL.
double timeReduceScatter(Transport &transport, Device &device, int64_t slotBytes, int repeats);

/// An all-gather as an overlapped schedule moves rows: `sends` batches of copies on a side lane,
/// then their ready flags, and a kernel that polls for the peers'. The transport must have ready
/// flags, no plan may have raised them yet, and no two ranks may share a process.
double timeFlaggedGather(Transport &transport, Device &device, int64_t slotBytes, int repeats,
                         int sends = 1);

/// Times an all-gather, and checks every byte that it delivers: peer access can be granted and
/// still lose writes, as it does behind some IOMMUs. With `usesFlags` it checks a flagged one too.
LinkTest testLink(Transport &transport, Device &device, bool usesFlags = false);

} // namespace tpo::runtime
