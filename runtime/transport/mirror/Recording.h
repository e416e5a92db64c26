#pragma once

#include "transport/Transport.h"

#include <mutex>

namespace tpo::runtime {

/// The messages to and from rank 0 in a run of all ranks, for `ReplayTransport`.
struct Recording {
  struct Entry {
    /// In the receiver's shared arena.
    int64_t offsetBytes = 0;
    int64_t bytes = 0;
    /// In the store.
    int64_t storedAt = 0;
    int sender = 0;
  };
  /// One send or collective, as all ranks made it.
  struct Exchange {
    std::vector<Entry> incoming;
    std::vector<Entry> outgoing;
  };
  /// Host memory from `Device::allocateHost`.
  struct Store {
    Memory data;
    int64_t capacityBytes = 0;
    int64_t usedBytes = 0;
  };

  /// Between two runs.
  void clear() {
    incoming.usedBytes = outgoing.usedBytes = 0;
    exchanges.clear();
    exchangesByRank = {};
  }

  Store incoming;
  Store outgoing;
  std::vector<Exchange> exchanges;
  std::array<size_t, plan::maxRanks> exchangesByRank{};
  std::mutex mutex;
};

/// Wraps one rank's transport, and has direct collectives run as any others do. The recording is
/// whole once every rank's device is idle.
std::unique_ptr<Transport> recordMessages(std::unique_ptr<Transport> transport,
                                          std::shared_ptr<Device> device, int rank,
                                          Recording &recording);

} // namespace tpo::runtime
