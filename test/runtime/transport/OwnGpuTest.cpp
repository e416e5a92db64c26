// The path that a rank takes with a GPU to itself: it launches its persistent kernel early, on all
// but two SMs, and its reduces spin. Processes take turns at the whole GPU, so here they are told
// that each has one, and meet real peers, real skew and a real watchdog.
#include "runtime/transport/Faulty.h"
#include "runtime/transport/TransportTest.h"

namespace tpo::test {
namespace {

using namespace std::chrono_literals;

constexpr int ownRanks = 4;
constexpr int flawedRank = 2;

enum class Wide { Fused, Direct };

void PrintTo(Wide strategy, std::ostream *out) {
  *out << (strategy == Wide::Fused ? "fused" : "direct");
}

/// CUDA_DEVICE_MAX_CONNECTIONS, the SMs that another library's kernels hold on half the ranks, and
/// `reserved_sms`.
class OwnGpu : public TransportTest<int, int, int, Wide> {
protected:
  void onRanks(const std::function<void(Model &, Flaw &)> &body) const {
    const Exchange exchange(ownRanks);
    runProcesses(exchange.size, [&](int rank) {
      limitConnections(std::get<1>(GetParam()));
      const plan::Plan plan =
          planFor("wide_" + testing::PrintToString(std::get<Wide>(GetParam())), ownRanks);
      Flaw flaw = Flaw::None;
      Member member(exchange, rank, link, [&](auto &options) {
        options.shared_bytes = plan.sharedBytes;
        options.reserved_sms = std::get<3>(GetParam());
      });
      member.group->group->device->setRanksOnDevice(1);
      Faulty::spoil(member, flaw, plan.sharedBytes);
      Model model(member, plan);
      member.shortenDeadline(8s);
      model.expectToRun({batches.front()});
      body(model, flaw);
    });
  }

  const int heldSms = std::get<2>(GetParam());
  const std::vector<harness::Batch> batches = {
      {{4096}}, {{3000, 41}, {0, 1500, 41, 1500}, 1}, {{700, 2001}, {}, 2}};
};

TEST_P(OwnGpu, LateFlagsAreWaitedForAndALostOneIsNamed) {
  onRanks([&](Model &model, Flaw &flaw) {
    const int rank = model.member.rank;
    const SmHolder holder;
    flaw = rank == flawedRank ? Flaw::LateFlag : Flaw::None;
    model.tensors.reserveCalls(batches.size());
    for (size_t call = 0; call < batches.size(); ++call)
      model.tensors.prepare(batches[call], call);
    // It comes before some launches, and behind others.
    for (size_t call = 0; call < batches.size(); ++call) {
      if (rank % 2 == 0 && heldSms > 0)
        holder.hold(heldSms, 400ms);
      harness::require(model.launch(batches[call], call));
    }
    harness::require(model.finish());
    for (size_t call = 0; call < batches.size(); ++call)
      model.expectRight(batches[call], call);

    model.member.shortenDeadline(2s);
    flaw = rank == flawedRank ? Flaw::LostFlag : Flaw::None;
    model.launch(batches.front());
    EXPECT_EQ(model.finish(), TPO_TIMEOUT);
    EXPECT_THAT(tpo_last_error(), testing::ContainsRegex("rows ([0-9]+-[0-9]+ )?from rank 2"));
    model.expectNaN(batches.front());
  });
}

INSTANTIATE_TEST_SUITE_P(Gpu, OwnGpu,
                         testing::Values(std::tuple(Link::CudaIpc, 8, 0, 0, Wide::Fused),
                                         std::tuple(Link::CudaIpc, 8, 16, 0, Wide::Fused),
                                         std::tuple(Link::CudaIpc, 8, 32, 32, Wide::Fused),
                                         std::tuple(Link::CudaIpc, 1, 32, 0, Wide::Fused),
                                         std::tuple(Link::CudaIpc, 8, 32, 0, Wide::Direct),
                                         std::tuple(Link::CudaIpc, 1, 16, 0, Wide::Direct)),
                         nameOfCase);

/// No other test may run beside this one.
using FullMemory = TransportTest<>;

// With one hardware queue, only a second context can end a stream's wait for a ready flag.
TEST_P(FullMemory, DoesNotKeepAGroupFromFailing) {
  const Exchange exchange(2);
  runProcesses(exchange.size, [&](int rank) {
    limitConnections(1);
    Flaw flaw = Flaw::None;
    Member member(exchange, rank, link);
    if (link != Link::Nccl)
      Faulty::spoil(member, flaw);
    Model model(member, planFor("pipelined", exchange.size));
    const harness::Batch batch{{1500, 11}};
    model.expectToRun({batch});
    exchange.barrier();
    const std::shared_ptr<void> ballast = fillGpuMemory();
    member.shortenDeadline(1s);
    flaw = rank == 1 ? Flaw::LostFlag : Flaw::None;
    // NCCL has no flag to lose.
    if (link == Link::Nccl && rank == 1)
      enqueueOnHost(member.backend->stream(), [&] { member.awaitFailure(); });
    model.launch(batch);
    EXPECT_EQ(model.finish(), TPO_TIMEOUT);
    EXPECT_THAT(tpo_last_error(), testing::HasSubstr(" from rank 1"));
    exchange.barrier();
  });
}

INSTANTIATE_TEST_SUITE_P(Gpu, FullMemory, testing::Combine(gpuLinks), nameOfCase);

} // namespace
} // namespace tpo::test
