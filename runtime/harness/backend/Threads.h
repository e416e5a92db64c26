#pragma once

#include <condition_variable>
#include <functional>
#include <mutex>
#include <vector>

namespace tpo::harness {

/// Runs `body(index)` on `count` threads and waits for all. The first exception is rethrown, as the
/// likely cause of any others. `onFailure` is the chance to release threads that wait on each
/// other.
void runOnThreads(int count, const std::function<void(int)> &body,
                  const std::function<void()> &onFailure = {});

/// The all-gather that a group needs at start-up, for ranks that are threads.
class Rendezvous {
public:
  explicit Rendezvous(int ranks);

  /// A `tpo_all_gather_fn`, and the context that `rank` passes to it.
  static int allGather(void *context, const void *mine, void *everyone, size_t bytes);
  void *contextOf(int rank) { return &seats[rank]; }

  /// Fails every all-gather that is still short of a rank, now or later.
  void abort();

private:
  struct Seat {
    Rendezvous *owner = nullptr;
    const void *mine = nullptr;
    void *everyone = nullptr;
  };

  bool meet(Seat &seat, const void *mine, void *everyone, size_t bytes);

  std::mutex mutex;
  std::condition_variable changed;
  std::vector<Seat> seats;
  size_t arrived = 0;
  size_t round = 0;
  bool isAborted = false;
};

} // namespace tpo::harness
