// NCCL for threads on the CPU. It follows rings as NCCL does, rounds at every hop, and works on a
// thread of its own.
#pragma once

#include "harness/Session.h"
#include "transport/Connect.h"

#include <atomic>
#include <condition_variable>
#include <deque>
#include <list>
#include <map>

namespace tpo::test {

/// A process has one at a time.
class FakeNccl {
public:
  struct Communicator;

  FakeNccl();
  FakeNccl(const FakeNccl &) = delete;
  FakeNccl &operator=(const FakeNccl &) = delete;
  ~FakeNccl();

  static const runtime::NcclLibrary &library();
  /// As an engine would have made it.
  void *lend(int rank, int size, bool isBlocking = true);

  /// Joins a group of CPU threads, which start-up takes for a GPU each. `adjust` may change its
  /// options.
  using Adjust = std::function<void(tpo_group_options_t &, runtime::Surroundings &)>;
  static harness::SessionOptions sessionOver(tpo_transport_t transport, const Adjust &adjust = {},
                                             std::vector<runtime::LinkReport> *reports = nullptr);

  /// Set these while no rank is in a call.
  std::atomic<bool> corruptsRankOne = false;
  std::atomic<int> failingRank = -1;
  std::atomic<bool> isStuck = false;
  std::atomic<int> delayMillis = 0;

  std::mutex mutex;
  std::condition_variable changed;
  /// By sender and receiver.
  std::map<std::pair<int, int>, std::deque<std::vector<std::byte>>> queues;
  std::map<std::pair<int, int>, int64_t> bytesSent;
  /// By the function's name.
  std::map<std::string, int> calls;
  std::list<Communicator> communicators;
};

} // namespace tpo::test
