// One of four processes goes wrong. The others must say which, spoil their outputs, and be able to
// go on in a new group.
#include "core/Handles.h"
#include "runtime/transport/Gpu.h"
#include "runtime/transport/LinkTest.h"
#include "transport/Watchdog.h"

#include <csignal>
#include <thread>

namespace tpo::test {
namespace {

using namespace std::chrono_literals;
using harness::Batch;
using harness::require;
using testing::AllOf;
using testing::ContainsRegex;
using testing::HasSubstr;

constexpr int ranks = 4;
constexpr int victim = 2;

enum class Moment {
  BetweenCalls,
  /// While it enqueues.
  InCall,
  /// After it has enqueued all. The others' fused kernels then spin at their gates.
  OnDevice,
  InReplay,
};

void PrintTo(Moment moment, std::ostream *out) {
  *out << std::array{"between_calls", "in_call", "on_device",
                     "in_replay"}[static_cast<int>(moment)];
}

struct Blow {
  int signal = 0;
};

void PrintTo(Blow blow, std::ostream *out) { *out << (blow.signal == SIGKILL ? "kill" : "stop"); }

/// Loading a model takes each rank its own time, which a short deadline would not cover.
void shortenDeadline(const Member &member, std::chrono::milliseconds deadline) {
  member.exchange.barrier();
  member.group->group->transport->watchdog()->setDeadline(deadline);
}

void expectBroken(Model &model, const Batch &batch, tpo_status_t status,
                  const testing::Matcher<std::string> &cause) {
  EXPECT_EQ(model.finish(), status);
  const std::string message = tpo_last_error();
  EXPECT_THAT(message, cause);
  model.expectNaN(batch);

  EXPECT_EQ(model.launch(batch), status);
  EXPECT_EQ(tpo_last_error(), message);
}

class Loss : public LinkTest<Blow, Moment> {
protected:
  void strike() const { kill(getpid(), blow.signal); }

  void aim(Model &model) {
    if (moment == Moment::BetweenCalls)
      strike();
    else if (moment == Moment::InCall)
      require(tpo_executable_set_attention(
          model.executable,
          [](void *test, const tpo_attention_call_t * /*call*/) {
            static_cast<Loss *>(test)->strike();
            return 0;
          },
          this));
    else
      enqueueOnHost(model.member, [this] {
        std::this_thread::sleep_for(500ms);
        strike();
      });
  }

  void suffer(const Exchange &exchange, int rank) {
    Member member(exchange, rank, link);
    Model model(member, planFor("fused", ranks));
    const Batch batch{{link == Link::SharedMemory ? 50 : 1500, 11}};
    std::optional<Graph> graph;
    if (moment == Moment::InReplay)
      graph.emplace(member, [&] { require(model.launch(batch)); });
    // This leaves right values in the output, which only the failure can spoil.
    model.expectToRun({batch});
    // A death must be noticed without the deadline's help.
    shortenDeadline(member, blow.signal == SIGKILL ? 1h : link == Link::SharedMemory ? 1s : 4s);

    if (rank == victim)
      aim(model);
    if (graph) {
      const tpo_batch_t request = batch.view();
      require(tpo_executable_prepare_replay(model.executable, batch.tokens(), &request,
                                            member.backend->stream()));
      graph->replay();
    } else {
      model.launch(batch);
    }
    expectBroken(
        model, batch, TPO_TIMEOUT,
        AllOf(ContainsRegex("step [0-9]+"),
              ContainsRegex(blow.signal == SIGKILL ? "rank 2, which has died"
                                                   : "from rank 2[;,]|rank 2 is furthest behind")));
  }

  const Blow blow = std::get<Blow>(GetParam());
  const Moment moment = std::get<Moment>(GetParam());
};

TEST_P(Loss, IsNamedAndASpareTakesOver) {
  const Exchange first(ranks);
  const Exchange second(ranks);
  const auto live = [&](int process) {
    if (process < ranks)
      suffer(first, process);
    Member member(second, process < ranks ? process : victim, link);
    Model(member, planFor("serial", ranks)).expectToRun({{{20, 3}}});
  };
  runProcesses(ranks + 1, live, victim);
}

const auto blows = testing::Values(Blow{SIGKILL}, Blow{SIGSTOP});
INSTANTIATE_TEST_SUITE_P(Host, Loss,
                         testing::Combine(everyLink, blows,
                                          testing::Values(Moment::BetweenCalls, Moment::InCall)),
                         nameOfCase);
INSTANTIATE_TEST_SUITE_P(Gpu, Loss,
                         testing::Combine(gpuLinks, blows,
                                          testing::Values(Moment::OnDevice, Moment::InReplay)),
                         nameOfCase);

using Discord = LinkTest<>;

TEST_P(Discord, IsNamedAndTheGroupCanBeMadeAgain) {
  const Batch usual{{20, 12}};
  const std::vector<std::tuple<const char *, Batch, const char *>> cases = {
      {"rank 2 passed another batch (33 tokens) than rank 0 (32 tokens)", {{20, 13}}, "model"},
      {"rank 2 passed another batch (32 tokens) than rank 0", {{12, 20}}, "model"},
      {"rank 2 passed another batch", {{20, 12}, {1, 1, 29, 1}}, "model"},
      {"rank 2 launched another plan than rank 0", usual, "other"}};
  const Exchange exchange(ranks);
  runProcesses(ranks, [&](int rank) {
    for (const auto &[cause, odd, name] : cases) {
      Member member(exchange, rank, link);
      plan::Plan plan = planFor("pipelined", ranks);
      plan.model = "model";
      Model agreed(member, plan);
      agreed.expectToRun({usual});

      plan.model = name;
      Model other(member, plan);
      Model &model = rank == victim ? other : agreed;
      const Batch &batch = rank == victim ? odd : usual;
      EXPECT_EQ(model.launch(batch), TPO_MISMATCH);
      expectBroken(model, batch, TPO_MISMATCH,
                   HasSubstr(concat("launch 2, before step 0: ", cause)));
    }
  });
}

INSTANTIATE_TEST_SUITE_P(Links, Discord, testing::Combine(everyLink), nameOfCase);

using Absence = LinkTest<>;

TEST_P(Absence, IsWaitedOutUnlessTheRankHasLeft) {
  const Exchange exchange(ranks);
  runProcesses(ranks, [&](int rank) {
    Member member(exchange, rank, link);
    Model model(member, planFor("pipelined", ranks));
    const Batch batch{{20, 12}};
    if (rank == victim)
      std::this_thread::sleep_for(700ms);
    model.expectToRun({batch});
    // The others' calls must not be spoilt by a rank that is done with its own.
    if (rank == victim)
      return;
    model.launch(batch);
    expectBroken(model, batch, TPO_TIMEOUT, HasSubstr("from rank 2, which has left the group"));
  });
}

INSTANTIATE_TEST_SUITE_P(Links, Absence, testing::Combine(everyLink), nameOfCase);

} // namespace
} // namespace tpo::test
