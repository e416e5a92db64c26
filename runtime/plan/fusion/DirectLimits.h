// What the kernels that move rows over peer memory can take. The simulator reads the same limits.
#pragma once

#include <cstdint>

namespace tpo::plan {

/// What all ranks of a group can run, from the least.
enum class DirectSupport : uint8_t {
  /// Direct collectives run as any others do.
  None,
  Exchanges,
  /// Exchanges, also inside the persistent multi-GEMM kernel.
  Persistent,
};

constexpr int maxDirectRanks = 8;
/// In one kernel.
constexpr int maxExchanges = 16;
constexpr int64_t maxExchangedColumns = 32768;

/// A forward exchange that leaves every rank with all rows is pushed, up to this size. Any other is
/// pulled.
constexpr int maxPushedRows = 64;
constexpr int maxPushedColumns = 8192;

/// A pulled exchange is dealt to thread blocks in at most this many items of whole rows.
constexpr int maxReduceItems = 128;
/// Room for a kernel's partial sums of gradients, a row for each item.
constexpr int64_t exchangeFloats = int64_t{8} << 20;
/// The threads that take an item.
constexpr int exchangeThreads = 128;

/// How many 16-byte packets of each rank's partial sum a thread has in flight.
constexpr int packetsInFlight(int ranks) { return ranks <= 4 ? 4 : 2; }

} // namespace tpo::plan
