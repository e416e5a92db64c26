// CUDA holds up the thread that launches, while a kernel waits for what that thread enqueues next.
#include "api/Handles.h"
#include "runtime/transport/Gpu.h"
#include "runtime/transport/TransportTest.h"

#include <csignal>
#include <list>
#include <thread>

namespace tpo::test {
namespace {

using namespace std::chrono_literals;

/// The ranks.
using LaunchBlocking = TransportTest<int>;

TEST_P(LaunchBlocking, RunsEveryStrategy) {
  const Exchange exchange(std::get<1>(GetParam()));
  runProcesses(exchange.size, [&](int rank) {
    setenv("CUDA_LAUNCH_BLOCKING", "1", 1);
    Member member(exchange, rank, link, [](auto &options) { options.deadline_ms = 30'000; });
    std::list<Model> models;
    for (const char *strategy : strategies) {
      SCOPED_TRACE(strategy);
      Model &model = models.emplace_back(member, planFor(strategy, exchange.size));
      model.expectToRun(drawBatches(*model.plan, link, 4));
    }
  });
}

INSTANTIATE_TEST_SUITE_P(Gpu, LaunchBlocking,
                         testing::Values(std::tuple(Link::CudaIpc, 2), std::tuple(Link::CudaIpc, 4),
                                         std::tuple(Link::Nccl, 2)),
                         nameOfCase);

enum class Blocker {
  /// As a debugger or a profiler does.
  Synchronize,
  LoadModule
};

void PrintTo(Blocker blocker, std::ostream *out) {
  *out << (blocker == Blocker::Synchronize ? "synchronize" : "load_module");
}

/// The last is how many of the four ranks are blocked.
using BlockedLaunch = TransportTest<Blocker, int>;

TEST_P(BlockedLaunch, EndsAtTheDeadline) {
  const Exchange exchange(4);
  runProcesses(exchange.size, [&](int rank) {
    Member member(exchange, rank, link);
    Model model(member, planFor("fused", exchange.size));
    const harness::Batch batch{{1500, 11}};
    model.expectToRun({batch});
    member.shortenDeadline(2s);

    const Blocker blocker = std::get<Blocker>(GetParam());
    if (rank < std::get<int>(GetParam()))
      member.group->group->stepObserver = [&](const plan::Binding &binding, const plan::Step &,
                                              bool isEnd) {
        if (isEnd && plan::hasMultiGemm(binding.variant) &&
            tpo_group_get_status(member.group) == TPO_OK)
          blocker == Blocker::Synchronize ? synchronizeGpu() : std::jthread(loadModule).join();
      };
    model.launch(batch);
    // No kernel spins before Hopper, and a driver is free to load code without waiting for one.
    if (const tpo_status_t status = model.finish(); status == TPO_OK) {
      EXPECT_TRUE(blocker == Blocker::LoadModule || !isHopper());
      model.expectRight(batch);
    } else {
      EXPECT_EQ(status, TPO_TIMEOUT);
      EXPECT_THAT(tpo_last_error(), testing::HasSubstr(" 2000 ms"));
      model.expectNaN(batch);
    }
  });
}

INSTANTIATE_TEST_SUITE_P(Gpu, BlockedLaunch,
                         testing::Combine(testing::Values(Link::CudaIpc),
                                          testing::Values(Blocker::Synchronize,
                                                          Blocker::LoadModule),
                                          testing::Values(1, 4)),
                         nameOfCase);

/// An index of `strategies`.
using LoadBehindADeadPeer = TransportTest<int>;

// As a training step's first kernels are loaded behind its launches.
TEST_P(LoadBehindADeadPeer, Ends) {
  constexpr int victim = 1;
  const Exchange exchange(2);
  const auto live = [&](int rank) {
    Member member(exchange, rank, link);
    Model model(member, planFor(strategies.at(std::get<int>(GetParam())), exchange.size));
    const harness::Batch batch{{1500, 11}};
    model.expectToRun({batch});
    if (rank == victim)
      enqueueOnHost(member.backend->stream(), [] {
        std::this_thread::sleep_for(1s);
        raise(SIGKILL);
      });
    model.launch(batch);
    loadModule();
    EXPECT_EQ(model.finish(), TPO_TIMEOUT);
    EXPECT_THAT(tpo_last_error(), testing::HasSubstr("rank 1, which has died"));
  };
  runProcesses(exchange.size, live, victim);
}

INSTANTIATE_TEST_SUITE_P(Gpu, LoadBehindADeadPeer,
                         testing::Combine(testing::Values(Link::CudaIpc), testing::Values(2, 3)),
                         nameOfCase);

} // namespace
} // namespace tpo::test
