#pragma once

#include "support/Posix.h"
#include "tpo/tpo.h"

#include <atomic>
#include <vector>

namespace tpo::selftest {

/// The processes that torchrun, mpirun or srun has started, each connected to rank 0. It stands
/// where an engine's own process group would. Its functions throw `Error`.
class Job {
public:
  /// `address` is rank 0's, as HOST:PORT, and admits only those who know the job's secret. Without
  /// one, the ranks meet on a socket of this host that
  /// has no file and admits their own user only.
  explicit Job(const std::string &address);

  /// With this job's ranks and all-gather. They refer to the job.
  [[nodiscard]] tpo_group_options_t groupOptions();
  /// Gives every rank what rank 0 passes.
  [[nodiscard]] std::string broadcast(std::string text) const;
  /// Whether an exchange has failed, since a rank has gone.
  [[nodiscard]] bool hasLostRank() const { return hasLost; }
  /// For a rank that has failed: lets rank 0 notice that and write its report, before the launcher
  /// ends it too.
  void leave() const;

  int rank = 0;
  int size = 1;
  /// Among the ranks of this host.
  int localRank = 0;

private:
  struct Address;

  void admitRanks(const Address &address);
  void joinRankZero(const Address &address);
  [[nodiscard]] bool broadcast(void *data, size_t bytes) const;
  [[nodiscard]] bool allGather(const void *mine, void *everyone, size_t bytes) const;

  /// On rank 0, one for each other rank in order. Elsewhere, the one to rank 0.
  std::vector<Descriptor> sockets;
  mutable std::atomic<bool> hasLost = false;
};

} // namespace tpo::selftest
