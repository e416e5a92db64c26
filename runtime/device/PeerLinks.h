// How a kernel that moves rows finds its peers. A transport fills it in.
#pragma once

#include "plan/fusion/DirectLimits.h"
#include "plan/fusion/FusedTiles.h"

#include <cstddef>

namespace tpo::runtime {

// NOLINTBEGIN(modernize-avoid-c-arrays): std::array's accessors are host functions.
/// The device memory in which a rank's kernels count. It starts as zeros, and each kernel leaves it
/// ready for the next, so a launch has no count among its parameters, and a graph can replay it.
struct DirectBoard {
  /// What a flag says of one exchange.
  enum Phase : uint8_t { PartialsReady, RowsReady, RowsTaken, PhaseCount };

  /// Has a cache line to itself, since some are polled while others are added to.
  template <typename Value>
  struct alignas(128) Line {
    Value value;
  };

  /// By sender: the number of the launch in which it last raised the flag. 64 bits never wrap, so a
  /// flag that goes unused for long cannot pass for a new one.
  uint64_t flags[plan::maxExchanges][PhaseCount][plan::maxDirectRanks];
  Line<uint64_t> launches;
  /// Which of a row's two mailboxes is next.
  uint32_t turns[plan::maxPushedRows];
  /// The complement of the least mark at which a thread has waited for long, or 0.
  Line<uint32_t> oldestStall;
  Line<uint32_t> isAborted;
  /// For `LinkPace`.
  Line<unsigned long long> linkFreeAtNanos;

  // These are 0 between launches.
  Line<uint32_t> blocksLeft;
  Line<uint32_t> tileTickets;
  Line<uint32_t> itemTickets;
  Line<uint32_t> stagesDone[plan::maxMultiGemmStages];
  Line<uint32_t> itemsReduced[plan::maxExchanges];
  Line<uint32_t> itemsGathered[plan::maxExchanges];
};

/// What one rank pushes to another. A row is there once none of its words is `empty`, and its
/// reader empties it again.
struct Mailbox {
  /// Two NaNs, for which a sender puts two others.
  static constexpr uint32_t empty = 0xFFFFFFFFU;

  alignas(16) uint16_t rows[2][plan::maxPushedRows][plan::maxPushedColumns];
};

/// For a mirrored rank: holds each flag back until a link would have delivered it, and the rows
/// before it. All zeros on a real link.
struct LinkPace {
  uint32_t hopNanos = 0;
  float nanosPerByte = 0;
};

struct PeerLinks {
  int rank = 0;
  int ranks = 0;
  DirectBoard *board = nullptr;
  /// By receiver, this rank included: the first flag that this rank raises there.
  uint64_t *flags[plan::maxDirectRanks]{};
  /// By sender.
  Mailbox *inboxes = nullptr;
  /// By receiver.
  Mailbox *outboxes[plan::maxDirectRanks]{};
  /// In pinned host memory, for the watchdog: the mark of a wait that lasts, or 0. It may be null.
  uint32_t *stalledAt = nullptr;
  /// See `Kernels::setAbortFlag`.
  const uint32_t *abortFlag = nullptr;
  LinkPace pace;
};
// NOLINTEND(modernize-avoid-c-arrays)

} // namespace tpo::runtime
