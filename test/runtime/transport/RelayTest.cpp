// How ranks that share no memory watch each other.
#include "transport/nccl/Relay.h"
#include "harness/backend/Threads.h"
#include "runtime/transport/Engine.h"
#include "transport/nccl/Sockets.h"
#include "transport/watchdog/Watchdog.h"

#include <csignal>

namespace tpo::runtime {
namespace {

using namespace std::chrono_literals;
using testing::HasSubstr;

constexpr int ranks = 4;

/// Watchdogs that hear of each other by sockets, and of their devices from the test.
class Relayed : public testing::Test {
protected:
  struct Rank {
    std::shared_ptr<ControlBlock> controlBlock = std::make_shared<ControlBlock>();
    std::atomic<uint32_t> mark;
    std::atomic<bool> isReleased;
    std::optional<Watchdog> watchdog;
  };

  void SetUp() override {
    harness::Rendezvous rendezvous(ranks);
    harness::runOnThreads(ranks, [&](int index) {
      const tpo_group_options_t options{.rank = index,
                                        .size = ranks,
                                        .all_gather = harness::Rendezvous::allGather,
                                        .all_gather_context = rendezvous.contextOf(index)};
      Rank &rank = members[index];
      rank.watchdog.emplace(
          createRelay(index, rank.controlBlock,
                      connectSockets(Bootstrap(options), /*isOneHost=*/true)),
          Watchdog::Hooks{[&rank] { return Watchdog::Observation{rank.mark, rank.mark}; },
                          [&rank] { rank.isReleased = true; }});
    });
  }

  /// All devices but rank 2's come to wait at one step.
  void stall() {
    for (const int index : {0, 1, 3})
      members[index].mark = StepMark{.isBackward = true, .call = 5, .step = 7}.encode();
  }

  /// Each device has last given NCCL this step.
  void standInNccl(const std::array<size_t, ranks> &steps, int failingRank = -1) {
    for (int index = 0; index < ranks; ++index) {
      members[index].controlBlock->mark =
          StepMark{.step = steps[index]}.encode() | StepMark::inNccl;
      members[index].watchdog->watchNccl({[=] {
                                            return index == failingRank
                                                       ? std::optional<std::string>("remote error")
                                                       : std::nullopt;
                                          },
                                          [this] { ++aborts; }});
    }
  }

  std::string failureOnceReleased(int index) {
    while (!members[index].isReleased)
      std::this_thread::sleep_for(1ms);
    return members[index].watchdog->failure()->what();
  }

  std::atomic<int> aborts = 0;
  std::array<Rank, ranks> members;
};

TEST_F(Relayed, AStalledDeviceNamesItsStepAndTheLaggard) {
  stall();
  members[0].watchdog->setDeadline(1s);
  const std::string cause = "backward call 5 of the plan, step 7: the GPU of rank 0 waited 1000 ms "
                            "for rows from rank 2, which is furthest behind";
  EXPECT_EQ(failureOnceReleased(0), cause);
  EXPECT_EQ(failureOnceReleased(3), "rank 3 stopped after an error on rank 0: " + cause);
}

// NCCL's mark does not say whether the device waits, so the one that stalls has a deadline too.
TEST_F(Relayed, ADeviceThatStallsOverNcclBlamesNoOther) {
  standInNccl({9, 9, 4, 9});
  members[2].watchdog->setDeadline(200ms);
  members[0].watchdog->setDeadline(700ms);
  EXPECT_THAT(
      failureOnceReleased(2),
      testing::ContainsRegex("from rank 2, which is furthest behind|and rank 2 is furthest"));
  while (aborts == 0)
    std::this_thread::sleep_for(1ms);
}

TEST_F(Relayed, AnAsynchronousErrorOfNcclNeedsNoDeadline) {
  for (Rank &rank : members)
    rank.watchdog->setDeadline(1h);
  standInNccl({4, 4, 4, 4}, /*failingRank=*/3);
  EXPECT_EQ(failureOnceReleased(0), "rank 0 stopped after an error on rank 3: call 0 of the plan, "
                                    "step 4: on rank 3, NCCL has failed: remote error");
}

TEST(Relay, ADeathShowsThoughAForkedWorkerLivesOn) {
  const test::Exchange exchange(2);
  const auto live = [&](int rank) {
    std::pair context(&exchange, rank);
    const tpo_group_options_t options{
        .rank = rank,
        .size = exchange.size,
        .all_gather =
            [](void *self, const void *mine, void *everyone, size_t bytes) {
              const auto [ranksOfGroup, own] = *static_cast<decltype(context) *>(self);
              ranksOfGroup->allGather(own, mine, everyone, bytes);
              return 0;
            },
        .all_gather_context = &context};
    Watchdog watchdog(createRelay(rank, std::make_shared<ControlBlock>(),
                                  connectSockets(Bootstrap(options), /*isOneHost=*/true)),
                      {[] { return Watchdog::Observation{}; }, [] {}});
    if (rank == 1 && fork() == 0) {
      exchange.barrier();
      _exit(0);
    }
    if (rank == 1)
      raise(SIGKILL);
    watchdog.setDeadline(20s);
    EXPECT_THAT([&] { checkLaunch(watchdog, {}); },
                testing::ThrowsMessage<Error>(HasSubstr("from rank 1, which has died")));
    // This lets the worker go.
    exchange.barrier();
  };
  test::runProcesses(exchange.size, live, /*victim=*/1);
}

TEST_F(Relayed, ADeviceThatNeedsADepartedRankFailsBeforeTheDeadline) {
  members[2].watchdog.reset();
  members[1].watchdog->setDeadline(1h);
  stall();
  EXPECT_THAT(failureOnceReleased(1),
              HasSubstr("needs rows from rank 2, which has left the group"));
}

TEST_F(Relayed, AnErrorOfTheLinkIsPutDownToARankThatHasGone) {
  Watchdog &watchdog = *members[0].watchdog;
  watchdog.step = {.call = 3, .step = 4};
  const auto explain = [&] { watchdog.explain(Error(ErrorKind::Device, "the link is down")); };
  EXPECT_THAT(explain, testing::ThrowsMessage<Error>(testing::StrEq(
                           "call 3 of the plan, step 4: on rank 0, the link is down")));
  members[2].watchdog.reset();
  EXPECT_THAT(explain, testing::ThrowsMessage<PeerError>(testing::StrEq(
                           "rank 0 needs rows from rank 2, which has left the group")));
}

TEST_F(Relayed, ClaimsAreCompared) {
  harness::runOnThreads(ranks, [&](int index) {
    Watchdog &watchdog = *members[index].watchdog;
    for (int64_t tokens = 0; tokens < 1000; ++tokens)
      checkLaunch(watchdog, {.tokens = tokens});
    EXPECT_THAT(
        [&] { checkLaunch(watchdog, {index == 0 ? Claim::Kind::Backward : Claim::Kind::Forward}); },
        testing::ThrowsMessage<Error>(HasSubstr(
            "launch 1001, before step 0: rank 0 began a backward, but rank 1 a forward")));
  });
}

/// Control blocks in one process's memory.
class PlainRoster final : public Roster {
public:
  using Roster::Roster;
  void publish() noexcept override {
    for (int peer = 0; peer < size() && own().notice.state == Notice::State::Failed; ++peer)
      controlBlockOf(peer).isBroken = 1;
  }
  [[nodiscard]] bool hasVanished(int /*peer*/) const override { return false; }
};

// Rank 2's device stands still. Rank 0 waits for it, rank 3 for rank 0, and rank 2 has enqueued a
// later wait for rank 3. Rank 1 is in the next function, and sees three ranks behind it.
TEST(Watchdog, TheEarliestWaitNamesTheRankThatStalled) {
  std::vector<std::shared_ptr<ControlBlock>> controlBlocks(ranks);
  std::ranges::generate(controlBlocks, [] { return std::make_shared<ControlBlock>(); });
  const auto markAt = [](size_t call, size_t step) { return StepMark{false, call, step}.encode(); };
  const std::array<AwaitedRows, ranks> waits = {{{markAt(5, 7), {2}, {64, 32}, 40},
                                                 {},
                                                 {markAt(5, 9), {3}, {}, 44},
                                                 {markAt(5, 9), {0}, {}, 43}}};

  std::array<std::optional<Watchdog>, ranks> watchdogs;
  for (const int rank : {1, 2, 3, 0}) {
    const Watchdog::Observation stall = rank == 1 ? Watchdog::Observation{2, markAt(6, 0)}
                                                  : Watchdog::Observation{1, 0, markAt(5, 0)};
    watchdogs[rank].emplace(
        std::make_shared<PlainRoster>(rank, controlBlocks),
        Watchdog::Hooks{[stall] { return stall; }, [] {}, [wait = waits[rank]] { return wait; }});
    // The others' deadlines pass first.
    watchdogs[rank]->setDeadline(rank == 0 ? 1100ms : 1s);
  }
  while (!watchdogs[1]->failure())
    std::this_thread::sleep_for(10ms);
  EXPECT_STREQ(
      watchdogs[1]->failure()->what(),
      "rank 1 stopped after an error on rank 0: call 5 of the plan, step 7: the GPU of rank "
      "0 waited 1100 ms for rows 64-95 from rank 2");
}

TEST(Sockets, ReadNcclsInterfacePatterns) {
  EXPECT_TRUE(admitsInterface("ib,eth", "eth1"));
  EXPECT_FALSE(admitsInterface("ib,", "eth1"));
  EXPECT_TRUE(admitsInterface("=eth0,eth1", "eth1"));
  EXPECT_FALSE(admitsInterface("=eth1", "eth10"));
  EXPECT_FALSE(admitsInterface("^docker,lo", "docker0"));
  EXPECT_TRUE(admitsInterface("^=docker", "docker0"));
}

} // namespace
} // namespace tpo::runtime
