// Start-up and the NCCL transport, on the CPU, with a stand-in for NCCL and one for NVML.
#include "api/Handles.h"
#include "runtime/transport/Engine.h"
#include "runtime/transport/FakeNccl.h"
#include "support/Cache.h"
#include "transport/Race.h"

#include <filesystem>
#include <fstream>

namespace tpo::test {
namespace {

using runtime::Nvml;
using runtime::Path;
using runtime::Surroundings;
using testing::HasSubstr;

constexpr int ncclRanks = 4;

class OverNccl : public testing::Test {
protected:
  void SetUp() override { setenv("TPO_CACHE_DIR", cache.path.c_str(), 1); }
  void TearDown() override {
    for (const char *name : {"TPO_CACHE_DIR", "NCCL_P2P_DISABLE", "NCCL_P2P_LEVEL",
                             "NCCL_CONF_FILE", "NCCL_DEBUG", "NCCL_IB_HCA"})
      unsetenv(name);
  }

  harness::Session start(plan::Plan plan, tpo_transport_t transport,
                         const FakeNccl::Adjust &adjust = {}) {
    return harness::Session(std::make_shared<const plan::Plan>(std::move(plan)),
                            FakeNccl::sessionOver(transport, adjust, &reports));
  }

  /// Returns the functions of NCCL's that the batches have called.
  std::string callsOf(const plan::Plan &plan, const std::vector<harness::Batch> &batches,
                      tpo_transport_t transport = TPO_TRANSPORT_NCCL,
                      const FakeNccl::Adjust &adjust = {}) {
    harness::Session session = start(plan, transport, adjust);
    nccl.calls.clear();
    for (const harness::Batch &batch : batches)
      EXPECT_TRUE(session.check(batch, session.run(batch)).passes(plan.dtype)) << batch.number;
    for (const auto &[pair, queue] : nccl.queues)
      EXPECT_TRUE(queue.empty());
    std::string names;
    for (const auto &[name, count] : nccl.calls)
      names += (names.empty() ? "" : " ") + name;
    return names;
  }

  /// Threads get NCCL beside peer memory only from their engine.
  FakeNccl::Adjust lending() {
    return [this](tpo_group_options_t &options, Surroundings &) {
      options.nccl_communicator = nccl.lend(options.rank, options.size);
    };
  }

  const runtime::LinkReport &reportOf(const FakeNccl::Adjust &adjust = {}) {
    start(planFor("serial", ncclRanks), TPO_TRANSPORT_AUTO, adjust);
    return reports.front();
  }

  const TemporaryFolder cache;
  FakeNccl nccl;
  std::vector<runtime::LinkReport> reports{ncclRanks};
  const harness::Batch even{{48}};
  const harness::Batch ragged{{20, 17}, {0, 30, 1, 6}, 1};
};

TEST_F(OverNccl, EveryStrategyMatchesTheReference) {
  for (const char *strategy :
       {"serial", "chunked", "pipelined", "fused", "direct", "training", "replicated"}) {
    SCOPED_TRACE(strategy);
    const plan::Plan plan = planFor(strategy, ncclRanks);
    callsOf(plan, drawBatches(plan, Link::SharedMemory, 5));
  }
}

TEST_F(OverNccl, AFlowMovesTheCallersShards) {
  callsOf(planFor("flow-training", ncclRanks), {{{170, 30}}, {{201}, {0, 9, 192, 0}}});
}

TEST_F(OverNccl, SerialCallsItsOwnCollectives) {
  const plan::Plan plan = planFor("serial", ncclRanks);
  EXPECT_EQ(callsOf(plan, {even}), "allGather reduceScatter");
  EXPECT_EQ(callsOf(plan, {ragged}), "broadcast reduce");
  EXPECT_EQ(callsOf(planFor("replicated", ncclRanks), {{{3}}}), "allReduce");
}

TEST_F(OverNccl, PipelinedCallsThemForItsBlocks) {
  EXPECT_EQ(callsOf(planFor("pipelined", ncclRanks), {{{512}}}), "allGather reduceScatter");
}

// It sends a peer's rows before it has computed its own.
TEST_F(OverNccl, ChunkedOnTwoRanksLeavesTheSumsToItsKernel) {
  EXPECT_EQ(callsOf(planFor("chunked", 2), {even}), "allGather receive send");
}

TEST_F(OverNccl, ADeterministicPlanAddsInRankOrderAsOverPeerMemory) {
  plan::Plan plan = planFor("serial", ncclRanks);
  plan.isDeterministic = true;
  EXPECT_EQ(callsOf(plan, {even}), "allGather receive send");
  const std::vector<harness::Output> overNccl = start(plan, TPO_TRANSPORT_NCCL).run(ragged);
  EXPECT_TRUE(overNccl == start(plan, TPO_TRANSPORT_PEER).run(ragged));
}

TEST_F(OverNccl, ItJoinsWithoutBlockingAndLaunchesWithoutAThread) {
  start(planFor("serial", ncclRanks), TPO_TRANSPORT_NCCL).run(even);
  EXPECT_EQ(nccl.calls["init"], ncclRanks);
  EXPECT_EQ(nccl.calls["blocking init"], 0);
  EXPECT_EQ(nccl.calls["thread"], 0);
  EXPECT_EQ(nccl.calls["destroy"], 2 * ncclRanks);
  EXPECT_EQ(nccl.calls["abort"], 0);
}

TEST_F(OverNccl, ItWaitsOutEachCallOnAnEnginesNonBlockingCommunicator) {
  callsOf(planFor("serial", ncclRanks), {even, ragged}, TPO_TRANSPORT_NCCL,
          [&](tpo_group_options_t &options, Surroundings &) {
            options.nccl_communicator = nccl.lend(options.rank, options.size, /*isBlocking=*/false);
          });
  EXPECT_GT(nccl.calls["thread"], 0);
}

TEST_F(OverNccl, ALaterGroupSharesTheCommunicatorAndMayOutliveTheFirst) {
  std::array<std::weak_ptr<runtime::Communicator>, ncclRanks> communicators;
  harness::SessionOptions options = FakeNccl::sessionOver(
      TPO_TRANSPORT_NCCL, [&](tpo_group_options_t &own, Surroundings &surroundings) {
        surroundings.earlierCommunicator = communicators[own.rank];
      });
  options.createGroup = [&, create = options.createGroup](const tpo_group_options_t *own,
                                                          tpo_group_t **group) {
    const tpo_status_t status = create(own, group);
    communicators[own->rank] = (*group)->communicator;
    return status;
  };
  const auto plan = std::make_shared<const plan::Plan>(planFor("serial", ncclRanks));
  std::optional<harness::Session> first(std::in_place, plan, options);
  harness::Session second(plan, options);
  first.reset();
  EXPECT_TRUE(second.check(even, second.run(even)).passes(plan->dtype));
  EXPECT_EQ(nccl.calls["init"], ncclRanks);
  EXPECT_EQ(nccl.calls["destroy"], 0);
}

TEST_F(OverNccl, TheLinkTestFindsOneWrongBit) {
  nccl.corruptsRankOne = true;
  EXPECT_THAT([&] { start(planFor("serial", ncclRanks), TPO_TRANSPORT_NCCL); },
              testing::ThrowsMessage<Error>(HasSubstr("delivered wrong bytes")));
}

TEST_F(OverNccl, AnErrorIsNamedWithNoDeadline) {
  harness::Session session = start(planFor("serial", ncclRanks), TPO_TRANSPORT_NCCL);
  nccl.failingRank = 2;
  EXPECT_THAT([&] { session.run(even); },
              testing::ThrowsMessage<Error>(
                  HasSubstr("on rank 2, NCCL could not run an all-gather: remote error")));
}

TEST_F(OverNccl, AStuckCallEndsAtTheDeadline) {
  harness::Session session =
      start(planFor("serial", ncclRanks), TPO_TRANSPORT_NCCL,
            [](tpo_group_options_t &options, Surroundings &) { options.deadline_ms = 1500; });
  nccl.isStuck = true;
  EXPECT_THAT([&] { session.run(even); },
              testing::ThrowsMessage<Error>(HasSubstr("waited 1500 ms in a call of NCCL")));
  const std::scoped_lock lock(nccl.mutex);
  EXPECT_EQ(nccl.calls["abort beside a call"], 0);
}

TEST_F(OverNccl, BesidePeerMemoryItRunsOnlyTheSerialSchedule) {
  nccl.delayMillis = 60;
  EXPECT_EQ(callsOf(planFor("serial", ncclRanks), {even}, TPO_TRANSPORT_AUTO, lending()),
            "allGather reduceScatter");
  EXPECT_EQ(reports[0].transport, TPO_TRANSPORT_PEER);
  EXPECT_THAT(reports[0].text, HasSubstr("and for whole collectives NCCL 2.99.1"));
  // Its link is this machine's memory, which a busy host makes slow enough for a warning.
  EXPECT_THAT(reports[0].warning, testing::AnyOf("", testing::StartsWith("the link moves ")));
  EXPECT_EQ(callsOf(planFor("pipelined", ncclRanks), {even}, TPO_TRANSPORT_AUTO, lending()), "");

  for (const auto &entry : std::filesystem::directory_iterator(cache.path / "transports"))
    writeToCache("transports", std::stoull(entry.path().filename(), nullptr, 16), "nccl");
  EXPECT_EQ(reportOf(lending()).transport, TPO_TRANSPORT_NCCL);
  EXPECT_THAT(reports[0].warning, HasSubstr("peer memory is slower here (an all-gather of 16 MiB"));
  EXPECT_THAT(reports[0].warning, HasSubstr("the first choice is kept in '"));
  EXPECT_EQ(reports[0].links, "nccl");
}

TEST_F(OverNccl, PeerMemoryGoesOnWithoutAnNcclThatFailsItsTest) {
  nccl.corruptsRankOne = true;
  EXPECT_FALSE(reportOf(lending()).hasNccl);
  EXPECT_THAT(reports[0].warning, HasSubstr("no schedule is tried against NCCL's, since "));
  EXPECT_THAT(reports[0].warning, HasSubstr("delivered wrong bytes"));
}

TEST_F(OverNccl, AContainerForEachGpuAndASlowNetworkAreWarnedOf) {
  nccl.delayMillis = 5;
  for (const bool isOneMachine : {true, false}) {
    const runtime::LinkReport &report = reportOf([&](auto &options, Surroundings &surroundings) {
      surroundings.findPlace = [&](const runtime::DeviceId &) {
        const auto rank = static_cast<uint8_t>(options.rank);
        return runtime::Place{rank / 2U, rank, {rank}, isOneMachine ? 0 : rank / 2U};
      };
      setenv("NCCL_SOCKET_IFNAME", "=lo", 0);
    });
    EXPECT_EQ(report.links, "nccl,2-per-node");
    EXPECT_EQ(report.warning.find("check that they share one container") != std::string::npos,
              isOneMachine);
    EXPECT_EQ(report.warning.find("InfiniBand or RoCE") != std::string::npos, !isOneMachine);
  }
}

/// GPUs 0 and 1 share a switch, as do 2 and 3. The pairs have this between them, or NVLink.
std::atomic<int> levelBetweenPairs = 0;
constexpr int byNvLink = -1;

const Nvml *fakeNvml() {
  static std::array<char, ncclRanks> gpus{};
  static const Nvml nvml{[](const char *name, Nvml::Gpu *gpu) {
                           const size_t index =
                               std::stoul(std::string(name).substr(4, 2), nullptr, 16);
                           *gpu = index < gpus.size() ? &gpus[index] : nullptr;
                           return *gpu == nullptr ? 6 : 0;
                         },
                         [](Nvml::Gpu, Nvml::Gpu, int capability, int *status) {
                           *status = capability == 2 && levelBetweenPairs == byNvLink ? 0 : 5;
                           return 0;
                         },
                         [](Nvml::Gpu one, Nvml::Gpu other, int *level) {
                           const auto pairOf = [](Nvml::Gpu gpu) {
                             return (static_cast<char *>(gpu) - gpus.data()) / 2;
                           };
                           *level = pairOf(one) == pairOf(other) ? 10 : levelBetweenPairs.load();
                           return 0;
                         }};
  return &nvml;
}

void withNvml(tpo_group_options_t & /*options*/, Surroundings &surroundings) {
  surroundings.findNvml = fakeNvml;
}

TEST_F(OverNccl, PeerMemoryGoesAsFarAsNcclsWould) {
  for (const auto &[level, variable, value, links, text] :
       std::vector<std::tuple<int, const char *, const char *, const char *, const char *>>{
           {byNvLink, "", "", "nvlink", "GPUs joined by NVLink"},
           {20, "", "", "pcie", "GPUs joined by several PCIe switches"},
           {30, "", "", "pcie,nccl", "joined only by a PCIe host bridge"},
           {50, "", "", "pcie,nccl", "joined only by the link between CPU sockets"},
           {50, "NCCL_P2P_LEVEL", "SYS", "pcie", "peer memory ("},
           {40, "NCCL_P2P_LEVEL", "3", "pcie", "peer memory ("},
           {20, "NCCL_P2P_LEVEL", "pix", "pcie,nccl", "forbids it across several PCIe switches"},
           {byNvLink, "NCCL_P2P_LEVEL", "NVL", "nvlink", "peer memory ("},
           {byNvLink, "NCCL_P2P_DISABLE", "0", "nvlink", "peer memory ("},
           {byNvLink, "NCCL_P2P_DISABLE", "1", "pcie,nccl", "forbids it across NVLink"}}) {
    levelBetweenPairs = level;
    setenv(variable, value, 1);
    EXPECT_EQ(reportOf(withNvml).links, links) << level << variable << value;
    EXPECT_THAT(reports[0].text, HasSubstr(text));
    unsetenv(variable);
  }
}

TEST_F(OverNccl, ItsSettingsCountFromItsFileTooAndTheEnvironmentWins) {
  levelBetweenPairs = byNvLink;
  const std::filesystem::path file = cache.path / "nccl.conf";
  std::ofstream(file) << "#NCCL_P2P_DISABLE=0\nNCCL_P2P_DISABLE=1\n";
  setenv("NCCL_CONF_FILE", file.c_str(), 1);
  EXPECT_EQ(reportOf(withNvml).transport, TPO_TRANSPORT_NCCL);
  setenv("NCCL_P2P_DISABLE", "0", 1);
  EXPECT_EQ(reportOf(withNvml).transport, TPO_TRANSPORT_PEER);

  const uint64_t machine = reports[0].machineDigest;
  setenv("NCCL_DEBUG", "INFO", 1);
  EXPECT_EQ(reportOf(withNvml).machineDigest, machine);
  setenv("NCCL_IB_HCA", "mlx5_1", 1);
  EXPECT_NE(reportOf(withNvml).machineDigest, machine);
}

TEST(Race, ACachedChoiceYieldsToAPeerLinkThatHasGoneBadAndAnInheritedOneNever) {
  using runtime::Race;
  EXPECT_FALSE((Race{150, 100}.choosesNccl(/*cached=*/false, {})));
  EXPECT_TRUE((Race{50, 100}.choosesNccl(/*cached=*/true, {})));
  EXPECT_TRUE((Race{1000, 100}.choosesNccl(/*cached=*/false, {})));
  EXPECT_FALSE((Race{1000, 100}.choosesNccl(/*cached=*/true, /*inherits=*/false)));
  EXPECT_TRUE((Race{50, 100}.choosesNccl(/*cached=*/false, /*inherits=*/true)));
}

TEST_F(OverNccl, WithoutItPeerMemoryCrossesABridgeUnlessThatIsForbidden) {
  levelBetweenPairs = 30;
  const auto withoutNccl = [](tpo_group_options_t &, Surroundings &surroundings) {
    surroundings.findNvml = fakeNvml;
    surroundings.findNccl = []() -> const runtime::NcclLibrary & {
      throw Error(ErrorKind::Unsupported, "there is none");
    };
  };
  EXPECT_EQ(reportOf(withoutNccl).transport, TPO_TRANSPORT_PEER);
  EXPECT_THAT(reports[0].warning, HasSubstr("there is none"));
  setenv("NCCL_P2P_DISABLE", "1", 1);
  EXPECT_THAT([&] { reportOf(withoutNccl); },
              testing::ThrowsMessage<Error>(HasSubstr("NCCL_P2P_DISABLE")));
}

TEST(Topology, AGpuThatNvmlDoesNotShowHasAnUnknownPath) {
  EXPECT_EQ(
      runtime::nvmlNameOf({0x01, 0x23, 0x45, 0x67, 0x89, 0xAB, 0xCD, 0xEF, 1, 2, 3, 4, 5, 6, 7}),
      "GPU-01234567-89ab-cdef-0102-030405060700");
  EXPECT_EQ(findPath(fakeNvml(), {0}, {9}), Path::Unknown);
  EXPECT_EQ(runtime::findPath(nullptr, {0}, {1}), Path::Unknown);
  // Whether or not this machine has NVML.
  EXPECT_EQ(findPath(Nvml::get(), {0}, {1}), Path::Unknown);
}

} // namespace
} // namespace tpo::test
