#pragma once

#include "transport/Bootstrap.h"
#include "transport/Collectives.h"
#include "transport/nccl/NcclLibrary.h"

#include <atomic>
#include <chrono>
#include <mutex>

namespace tpo::runtime {

/// One rank's NCCL communicator. Those that tpo makes are non-blocking, since NCCL can abort no
/// other kind while a thread is inside it. Its functions throw `Error`.
class Communicator {
public:
  /// A send and a receive. Either is left out if it has no bytes.
  struct Exchange {
    int receiver = 0;
    std::span<const std::byte> outgoing;
    int sender = 0;
    std::span<std::byte> incoming;
  };

  /// All ranks call this together. It borrows the engine's communicator if the options have one
  /// that can be stopped after a failure, and otherwise makes one on `device`.
  static std::shared_ptr<Communicator> connect(const NcclLibrary &(*findLibrary)(),
                                               const Bootstrap &bootstrap, Device &device,
                                               const tpo_group_options_t &options);

  /// It owns `handle`, unless `stopBorrowed` is set.
  Communicator(const NcclLibrary &nccl, NcclLibrary::Handle handle, int rank, const char *origin,
               std::function<void()> stopBorrowed = {});
  Communicator(const Communicator &) = delete;
  Communicator &operator=(const Communicator &) = delete;
  ~Communicator();

  /// For the report.
  [[nodiscard]] std::string describe() const;
  /// Each enqueues one operation.
  void exchange(std::span<const Exchange> exchanges, void *stream);
  void run(const CollectiveCall &call, void *stream);

  // These two are for another thread.

  /// What NCCL's own threads have met, such as a broken connection.
  [[nodiscard]] std::optional<std::string> findError();
  /// Makes enqueued operations end, and later ones throw.
  void abort();

private:
  using Clock = std::chrono::steady_clock;

  void inGroup(const char *action, const auto &enqueue);
  /// What a call that returned `result` comes to. Still `inProgress` after an abort or at `end`.
  [[nodiscard]] NcclLibrary::Result outcomeOf(NcclLibrary::Result result,
                                              Clock::time_point end = Clock::time_point::max());
  void gather(const CollectiveCall &call, void *stream);
  void scatter(const CollectiveCall &call, void *stream);

  const NcclLibrary &nccl;
  NcclLibrary::Handle handle;
  const int rank;
  const char *const origin;
  const std::function<void()> stopBorrowed;
  /// NCCL lets one thread at a time use a communicator.
  std::timed_mutex mutex;
  std::atomic<bool> isAborted = false;
};

} // namespace tpo::runtime
