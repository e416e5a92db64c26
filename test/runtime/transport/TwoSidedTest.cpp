// All of the NCCL transport but NCCL: on the CPU, with threads and a communicator in memory.
#include "api/Handles.h"
#include "api/Status.h"
#include "device/cpu/CpuDevice.h"
#include "harness/Session.h"
#include "harness/backend/Threads.h"
#include "runtime/transport/Engine.h"
#include "transport/nccl/NcclTransport.h"
#include "transport/nccl/Relay.h"
#include "transport/nccl/Sockets.h"
#include "transport/watchdog/Watchdog.h"

#include <deque>

namespace tpo::runtime {
namespace {

using namespace std::chrono_literals;
using testing::HasSubstr;

constexpr int ranks = 4;

/// Messages in order between each pair of ranks.
struct Post {
  std::mutex mutex;
  std::condition_variable changed;
  std::map<std::pair<int, int>, std::deque<std::vector<std::byte>>> queues;
  bool isAborted = false;
  bool corrupts = false;
};

class PostCommunicator final : public Communicator {
public:
  PostCommunicator(Post &post, int rank) : post(post), rank(rank) {}

  [[nodiscard]] std::string describe() const override { return "post"; }

  void exchange(std::span<const Exchange> exchanges, void * /*stream*/) override {
    std::unique_lock lock(post.mutex);
    for (const Exchange &each : exchanges)
      if (!each.outgoing.empty())
        post.queues[{rank, each.receiver}].emplace_back(each.outgoing.begin(), each.outgoing.end());
    post.changed.notify_all();
    for (const Exchange &each : exchanges)
      if (!each.incoming.empty())
        receive(each, lock);
  }

  void abort() override {
    const std::scoped_lock lock(post.mutex);
    post.isAborted = true;
    post.changed.notify_all();
  }

private:
  void receive(const Exchange &exchange, std::unique_lock<std::mutex> &lock) {
    auto &queue = post.queues[{exchange.sender, rank}];
    post.changed.wait_for(lock, 1min, [&] { return !queue.empty() || post.isAborted; });
    if (queue.empty() || queue.front().size() != exchange.incoming.size())
      throw Error(ErrorKind::Device, "no send matches a receive");
    std::ranges::copy(queue.front(), exchange.incoming.begin());
    queue.pop_front();
    if (post.corrupts && rank == 1 && exchange.sender == 3)
      exchange.incoming.back() ^= std::byte{1};
  }

  Post &post;
  int rank;
};

harness::SessionOptions over(Post &post) {
  return {.createGroup = [&post](const tpo_group_options_t *options, tpo_group_t **group) {
    return guarded([&] {
      const Bootstrap bootstrap(*options);
      const auto device = createCpuDevice();
      auto transport = createNcclTransport(bootstrap, /*isOneHost=*/true, device,
                                           std::make_unique<PostCommunicator>(post, options->rank),
                                           options->shared_bytes);
      bootstrap.together([&] { testLink(*transport, *device); });
      *group = new tpo_group_t{
          std::make_shared<Group>(options->rank, options->size, device, std::move(transport))};
    });
  }};
}

TEST(TwoSided, EveryReceiveMatchesASend) {
  for (const char *strategy : {"serial", "chunked", "pipelined", "fused", "training"}) {
    SCOPED_TRACE(strategy);
    Post post;
    const auto plan = std::make_shared<const plan::Plan>(test::planFor(strategy, ranks));
    harness::Session session(plan, over(post));
    for (const harness::Batch &batch : test::drawBatches(*plan, test::Link::SharedMemory, 5))
      EXPECT_TRUE(session.check(batch, session.run(batch)).passes(plan->dtype)) << batch.number;
    for (const auto &[pair, queue] : post.queues)
      EXPECT_TRUE(queue.empty());
  }
}

TEST(TwoSided, AFlowMovesTheCallersShards) {
  Post post;
  const auto plan = std::make_shared<const plan::Plan>(test::planFor("flow-training", ranks));
  harness::Session session(plan, over(post));
  for (const harness::Batch &batch : {harness::Batch{{170, 30}}, {{201}, {0, 9, 192, 0}}})
    EXPECT_TRUE(session.check(batch, session.run(batch)).passes(plan->dtype));
  for (const auto &[pair, queue] : post.queues)
    EXPECT_TRUE(queue.empty());
}

TEST(TwoSided, TheLinkTestFindsOneWrongBit) {
  Post post{.corrupts = true};
  const auto plan = std::make_shared<const plan::Plan>(test::planFor("serial", ranks));
  EXPECT_THAT([&] { harness::Session(plan, over(post)); },
              testing::ThrowsMessage<Error>(
                  HasSubstr("a test transfer from rank 3 to rank 1 delivered wrong bytes")));
}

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

  std::string failureOnceReleased(int index) {
    while (!members[index].isReleased)
      std::this_thread::sleep_for(1ms);
    return members[index].watchdog->failure()->what();
  }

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
