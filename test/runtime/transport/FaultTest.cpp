// One of four processes goes wrong. The others must say which, spoil their outputs, and be able to
// go on in a new group.
#include "api/Handles.h"
#include "runtime/transport/Gpu.h"
#include "runtime/transport/TransportTest.h"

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

enum class Blow {
  Kill,
  Stop,
  /// It lives on, and so has its own view of who is late.
  Stall,
};

enum class Moment {
  BetweenCalls,
  /// While it enqueues, between two regions.
  InAttention,
  /// While it enqueues, once some of a region's rows are on their way.
  InRegion,
  /// When its GPU comes to that point, with many more calls in every rank's queues.
  OnDevice,
  InReplay,
};

struct Strategy {
  const char *name;
};

void PrintTo(Blow blow, std::ostream *out) {
  *out << std::array{"kill", "stop", "stall"}[static_cast<int>(blow)];
}

void PrintTo(Moment moment, std::ostream *out) {
  *out << std::array{"between_calls", "in_attention", "in_region", "on_device",
                     "in_replay"}[static_cast<int>(moment)];
}

void PrintTo(Strategy strategy, std::ostream *out) { *out << strategy.name; }

void expectBroken(Model &model, const Batch &batch, tpo_status_t status,
                  const testing::Matcher<std::string> &cause) {
  EXPECT_EQ(model.finish(), status);
  const std::string message = tpo_last_error();
  EXPECT_THAT(message, cause);
  model.expectNaN(batch);

  EXPECT_EQ(model.launch(batch), status);
  EXPECT_EQ(tpo_last_error(), message);
}

/// The last is CUDA_DEVICE_MAX_CONNECTIONS.
class Loss : public TransportTest<Blow, Moment, Strategy, int> {
protected:
  void strike(const Member &member) const {
    if (blow == Blow::Stall)
      member.awaitFailure();
    else
      // Not kill, which may return before this thread stops, and so let its stream run on.
      raise(blow == Blow::Kill ? SIGKILL : SIGSTOP);
  }

  void strikeFrom(tpo_stream_t stream, const Member &member) const {
    enqueueOnHost(stream, [this, &member] {
      std::this_thread::sleep_for(300ms);
      strike(member);
    });
  }

  /// The last call of the plan is the region that has the MLP.
  [[nodiscard]] bool isMoment(const plan::Binding &binding, const plan::Step &step,
                              bool &hasSent) const {
    if (moment == Moment::InAttention)
      return plan::traitsOf(step.operation).kind == plan::KernelClass::Attention;
    if (&binding.function != &binding.plan.functions[binding.plan.calls.back().function])
      return false;
    hasSent |= std::holds_alternative<plan::Send>(step.operation);
    return std::holds_alternative<plan::Collective>(step.operation) ||
           (hasSent && std::holds_alternative<plan::Signal>(step.operation));
  }

  void aim(const Member &member) const {
    if (moment == Moment::BetweenCalls)
      return strike(member);
    if (moment == Moment::InReplay)
      return strikeFrom(member.backend->stream(), member);
    runtime::Group &group = *member.group->group;
    group.stepObserver = [&, hasSent = false, hasStruck = false](const plan::Binding &binding,
                                                                 const plan::Step &step,
                                                                 bool isEnd) mutable {
      if (hasStruck || !isEnd || !isMoment(binding, step, hasSent))
        return;
      hasStruck = true;
      if (moment == Moment::OnDevice)
        strikeFrom(group.device->streamOf(step.lane), member);
      else
        strike(member);
    };
  }

  void suffer(const Exchange &exchange, int rank) const {
    Member member(exchange, rank, link);
    Model model(member, planFor(std::get<Strategy>(GetParam()).name, ranks));
    const Batch batch{{link == Link::SharedMemory ? 50 : 1500, 11}};
    std::optional<Graph> graph;
    if (moment == Moment::InReplay)
      graph.emplace(member, [&] { require(model.launch(batch)); });
    // This leaves right values in the output, which only the failure can spoil.
    model.expectToRun({batch});
    // A death must be noticed without the deadline's help.
    member.shortenDeadline(blow == Blow::Kill ? 1h : link == Link::SharedMemory ? 1s : 3s);

    if (rank == victim)
      aim(member);
    if (graph) {
      const tpo_batch_t request = batch.view();
      require(tpo_executable_prepare_replay(model.executable, batch.tokens(), &request,
                                            member.backend->stream()));
      graph->replay();
    } else {
      for (int calls = moment == Moment::OnDevice ? 40 : 1; calls > 0; --calls)
        model.launch(batch);
    }
    expectBroken(model, batch, TPO_TIMEOUT,
                 AllOf(ContainsRegex("step [0-9]+"),
                       ContainsRegex(blow == Blow::Kill
                                         ? "rank 2, which has died"
                                         : "from rank 2($|;|, which)|rank 2 is furthest behind")));
  }

  const Blow blow = std::get<Blow>(GetParam());
  const Moment moment = std::get<Moment>(GetParam());
};

TEST_P(Loss, IsNamedAndTheRestGoOn) {
  const Exchange first(ranks);
  const Exchange second(ranks);
  const auto live = [&](int process) {
    limitConnections(std::get<int>(GetParam()));
    if (process < ranks)
      suffer(first, process);
    Member member(second, process < ranks ? process : victim, link);
    Model(member, planFor("serial", ranks)).expectToRun({{{20, 3}}});
  };
  // A spare takes the place of a rank that is gone.
  if (blow == Blow::Stall)
    runProcesses(ranks, live);
  else
    runProcesses(ranks + 1, live, victim);
}

std::vector<Loss::ParamType> losses() {
  using enum Blow;
  using enum Link;
  using enum Moment;
  return {{SharedMemory, Kill, BetweenCalls, {"serial"}, 1},
          {SharedMemory, Kill, InAttention, {"fused"}, 1},
          {SharedMemory, Kill, InRegion, {"pipelined"}, 1},
          {SharedMemory, Stop, BetweenCalls, {"pipelined"}, 1},
          {SharedMemory, Stop, InRegion, {"serial"}, 1},
          {SharedMemory, Stall, InRegion, {"chunked"}, 1},

          {CudaIpc, Kill, BetweenCalls, {"serial"}, 8},
          {CudaIpc, Kill, InRegion, {"fused"}, 8},
          {CudaIpc, Kill, OnDevice, {"fused"}, 1},
          {CudaIpc, Kill, OnDevice, {"pipelined"}, 8},
          {CudaIpc, Kill, InReplay, {"pipelined"}, 8},
          {CudaIpc, Stop, InAttention, {"fused"}, 8},
          {CudaIpc, Stop, InRegion, {"pipelined"}, 1},
          {CudaIpc, Stop, OnDevice, {"fused"}, 8},
          {CudaIpc, Stop, OnDevice, {"serial"}, 1},
          {CudaIpc, Stop, InReplay, {"fused"}, 1},
          {CudaIpc, Stall, OnDevice, {"chunked"}, 8},
          {CudaIpc, Stall, OnDevice, {"pipelined"}, 1},
          {CudaIpc, Stall, InRegion, {"fused"}, 1},

          {Nccl, Kill, InRegion, {"pipelined"}, 8},
          {Nccl, Kill, OnDevice, {"serial"}, 1},
          {Nccl, Kill, InReplay, {"pipelined"}, 8},
          {Nccl, Stop, BetweenCalls, {"serial"}, 8},
          {Nccl, Stop, InReplay, {"serial"}, 1},
          {Nccl, Stall, OnDevice, {"pipelined"}, 8}};
}

INSTANTIATE_TEST_SUITE_P(Links, Loss, testing::ValuesIn(losses()), nameOfCase);

using Discord = TransportTest<>;

TEST_P(Discord, IsNamedAndTheGroupCanBeMadeAgain) {
  const Batch usual{{20, 12}};
  const std::vector<std::tuple<const char *, Batch, const char *>> cases = {
      {"rank 2 passed another batch (33 tokens) than rank 0 (32 tokens)", {{20, 13}}, "model"},
      {"rank 2 passed another batch (32 tokens) than rank 0", {{12, 20}}, "model"},
      {"rank 2 passed another batch", {{20, 12}, {1, 1, 29, 1}}, "model"},
      {"rank 2 launched another plan than rank 0", usual, "other"}};
  const Exchange exchange(ranks);
  // Claims are compared on the host, and a model is slow to load onto a GPU.
  const size_t count = link == Link::SharedMemory ? cases.size() : 1;
  runProcesses(ranks, [&](int rank) {
    for (const auto &[cause, odd, name] : std::span(cases).first(count)) {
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

using Absence = TransportTest<>;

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
