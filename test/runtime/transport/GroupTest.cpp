// Groups of processes that work.
#include "plan/fusion/Fusion.h"
#include "runtime/executor/GatherPlan.h"
#include "runtime/transport/Gpu.h"
#include "runtime/transport/TransportTest.h"
#include "support/Error.h"

#include <cstring>
#include <filesystem>
#include <fstream>
#include <future>
#include <list>
#include <malloc.h>
#include <numeric>
#include <thread>

namespace tpo::test {
namespace {

namespace fs = std::filesystem;
namespace gather = plan::gather;
using testing::HasSubstr;

/// The ranks, and CUDA_DEVICE_MAX_CONNECTIONS.
using Strategies = TransportTest<int, int>;

/// With an all-reduce of the engine's in flight on another stream, before and behind the launch.
void expectToRunBeside(Model &model, EngineNccl &nccl) {
  const harness::Batch batch{{1500, 41}};
  model.tensors.prepare(batch);
  nccl.startAllReduce();
  harness::require(model.launch(batch));
  nccl.startAllReduce();
  harness::require(model.finish());
  nccl.expectAllReduced();
  model.expectRight(batch);
}

TEST_P(Strategies, MatchTheReference) {
  const Exchange exchange(std::get<1>(GetParam()));
  runProcesses(exchange.size, [&](int rank) {
    limitConnections(std::get<2>(GetParam()));
    std::optional<EngineNccl> nccl;
    if (link != Link::SharedMemory)
      nccl.emplace(exchange, rank);
    Member member(exchange, rank, link, [](auto &options) { options.reserved_sms = 16; });
    const tpo_group_info_t info = member.info();
    EXPECT_THAT(info.report, HasSubstr(link == Link::Nccl ? "rank 1 is on another host than rank 0"
                                       : link == Link::CudaIpc ? "peer memory (CUDA IPC)"
                                                               : "peer memory (shared memory)"));
    EXPECT_EQ(info.ranks_on_device, link == Link::SharedMemory ? 1 : exchange.size);
    EXPECT_EQ(info.proof_bytes, (int64_t{8} << 20) / exchange.size * (exchange.size - 1));
    // While one lives, the next need not build its attention again.
    std::list<Model> models;
    for (const char *strategy : strategies) {
      SCOPED_TRACE(strategy);
      Model &model = models.emplace_back(member, planFor(strategy, exchange.size));
      model.expectToRun(drawBatches(*model.plan, link, 5));
      if (nccl)
        expectToRunBeside(model, *nccl);
    }
  });
}

INSTANTIATE_TEST_SUITE_P(Cpu, Strategies,
                         testing::Combine(testing::Values(Link::SharedMemory),
                                          testing::Values(2, 4), testing::Values(1)),
                         nameOfCase);
INSTANTIATE_TEST_SUITE_P(Gpu, Strategies,
                         testing::Combine(gpuLinks, testing::Values(2, 4),
                                          testing::Values(1, 8, 32)),
                         nameOfCase);

// Otherwise the cases above would quietly stop covering one of the two fused kernels.
TEST(Group, TheFusedPlansHaveGroupsAndAMultiGemmKernel) {
  for (const int tp : {2, 4}) {
    const plan::Variant variant = planFor("fused", tp).functions.back().variants.back();
    EXPECT_FALSE(plan::fusedGroupsOf(variant).empty());
    EXPECT_EQ(plan::hasMultiGemm(variant), tp == 4);
  }
}

using Training = TransportTest<>;

TEST_P(Training, GivesEveryRankCompleteGradients) {
  const Exchange exchange(4);
  runProcesses(exchange.size, [&](int rank) {
    Member member(exchange, rank, link);
    Model model(member, planFor("training", exchange.size));
    for (const harness::Batch &batch : drawBatches(*model.plan, link, 4)) {
      model.tensors.zeroGradients();
      model.expectToRun({batch});
    }
  });
}

INSTANTIATE_TEST_SUITE_P(Links, Training, testing::Combine(everyLink), nameOfCase);

/// What a process holds that a group could leak.
struct Holdings {
  Holdings() {
    std::ifstream maps("/proc/self/maps");
    for (std::string line; std::getline(maps, line);)
      sharedMappings += line.find("memfd:tpo") != std::string::npos;
    std::ifstream("/proc/self/statm") >> addressBytes;
    addressBytes *= getpagesize();
  }

  void expectNoMoreThan(const Holdings &before) const {
    EXPECT_EQ(descriptors, before.descriptors);
    EXPECT_EQ(sharedMappings, before.sharedMappings);
    // Less than the smallest allocation for each of 200 cycles.
    EXPECT_LT(heapBytes, before.heapBytes + 4096);
    // A sanitizer keeps freed memory, and looks for leaks itself. It also hides the heap.
    if (heapBytes > 0)
      EXPECT_LE(addressBytes, before.addressBytes + (int64_t{1} << 20));
  }

  int64_t descriptors = std::ranges::distance(fs::directory_iterator("/proc/self/fd"));
  int64_t sharedMappings = 0;
  size_t heapBytes = mallinfo2().uordblks;
  /// Device memory and pinned memory take addresses too.
  int64_t addressBytes = 0;
};

/// Gathers rows whose every element says which call and token it belongs to.
void gatherRandomly(Model &model, int calls, std::mt19937 &random) {
  const auto draw = [&](int64_t most) {
    return std::uniform_int_distribution<int64_t>(0, most)(random);
  };
  constexpr int64_t rowBytes = gather::width * sizeof(uint16_t);
  harness::Backend &backend = *model.member.backend;
  const tpo_tensors_t tensors = model.tensors.view();
  std::array<uint16_t, gather::capacity * gather::width> expected{};
  auto actual = expected;
  std::array<int64_t, 2> shards{};
  const tpo_batch_t batch{sizeof(batch), shards.data(), 2, shards.data()};

  for (int call = 0; call < calls; ++call) {
    shards[0] = draw(gather::capacity);
    shards[1] = draw(gather::capacity - shards[0]);
    // Small enough to be finite bf16 numbers.
    std::iota(expected.begin(), expected.end(), static_cast<uint16_t>(0x1000 + draw(0x4000)));
    const int rank = model.member.rank;
    backend.copy(const_cast<void *>(tensors.inputs[0]),
                 expected.data() + (rank * shards[0] * gather::width), shards[rank] * rowBytes);
    harness::require(tpo_executable_launch(model.executable, &batch, &tensors, backend.stream()));
    const int64_t bytes = (shards[0] + shards[1]) * rowBytes;
    backend.copy(actual.data(), tensors.outputs[0], bytes);
    ASSERT_EQ(std::memcmp(actual.data(), expected.data(), bytes), 0) << "call " << call;
  }
}

using Endurance = TransportTest<>;

// Counters start five short of wrapping.
TEST_P(Endurance, ManyCallsOfRandomLengths) {
  const Exchange exchange(gather::ranks);
  runProcesses(exchange.size, [&](int rank) {
    Member member(exchange, rank, link);
    Model model(member, gather::makePlan(plan::DType::BF16));
    std::mt19937 random;
    gatherRandomly(model, 100, random);
    const Holdings before;
    gatherRandomly(model, link == Link::SharedMemory ? 100'000 : 5000, random);
    if (link != Link::Nccl)
      Holdings().expectNoMoreThan(before);
  });
}

INSTANTIATE_TEST_SUITE_P(Links, Endurance, testing::Combine(everyLink), nameOfCase);

using Cycles = TransportTest<>;

TEST_P(Cycles, LeaveNothingBehind) {
  const Exchange exchange(gather::ranks);
  runProcesses(exchange.size, [&](int rank) {
    std::mt19937 random;
    const auto cycle = [&](int count) {
      for (int turn = 0; turn < count; ++turn) {
        Member member(exchange, rank, link, [](auto &options) { options.shared_bytes = 256; });
        Model model(member, gather::makePlan(plan::DType::BF16));
        gatherRandomly(model, 3, random);
      }
    };
    // malloc counts a thread's cache of freed memory as in use, until that thread ends.
    const auto cycleOnThread = [&](int count) {
      std::async(std::launch::async, cycle, count).get();
    };
    // The driver's caches take this long to fill.
    cycleOnThread(link == Link::SharedMemory ? 20 : 80);
    const Holdings before;
    cycleOnThread(200);
    Holdings().expectNoMoreThan(before);
    EXPECT_EQ(Holdings().sharedMappings, 0);
  });
}

INSTANTIATE_TEST_SUITE_P(Links, Cycles,
                         testing::Combine(testing::Values(Link::SharedMemory, Link::CudaIpc)),
                         nameOfCase);

using Subgroups = TransportTest<>;

// Two groups of four in a world of eight, and across them four groups of two.
TEST_P(Subgroups, RunSideBySide) {
  const std::array halves = {Exchange(4), Exchange(4)};
  const std::array pairs = {Exchange(2), Exchange(2), Exchange(2), Exchange(2)};
  runProcesses(8, [&](int process) {
    Member inHalf(halves[process % 2], process / 2, link);
    Member inPair(pairs[process / 2], 1 - (process % 2), link);
    Model wide(inHalf, planFor("pipelined", 4));
    Model narrow(inPair, planFor("chunked", 2));
    // No group must be held to another's batches.
    for (const int64_t length : {30, 3}) {
      wide.expectToRun({{{length, process % 2}}});
      narrow.expectToRun({{{length, process / 2}}});
    }
  });
}

INSTANTIATE_TEST_SUITE_P(Links, Subgroups, testing::Combine(everyLink), nameOfCase);

TEST(Group, MixesThreadsWithProcesses) {
  const Exchange exchange(4);
  runProcesses(2, [&](int process) {
    const auto run = [&](int rank) {
      Member member(exchange, rank, Link::SharedMemory);
      Model(member, planFor("pipelined", 4)).expectToRun({{{40, 7}}});
    };
    const std::jthread other(run, process + 2);
    run(process);
  });
}

TEST(Group, SharesMemoryWithItsUserOnlyAndUnderNoName) {
  const Exchange exchange(2);
  runProcesses(exchange.size, [&](int rank) {
    const Member member(exchange, rank, Link::SharedMemory);
    int files = 0;
    for (const fs::directory_entry &descriptor : fs::directory_iterator("/proc/self/fd"))
      if (fs::read_symlink(descriptor).string().starts_with("/memfd:tpo")) {
        ++files;
        EXPECT_EQ(fs::status(descriptor).permissions(),
                  fs::perms::owner_read | fs::perms::owner_write);
        EXPECT_EQ(fs::hard_link_count(descriptor), 0U);
      }
    EXPECT_EQ(files, 2 * exchange.size) << "an arena and a control block for each rank";
  });
}

std::string errorOfJoining(const Exchange &exchange, int rank, const Member::Adjust &adjust = {}) {
  try {
    const Member member(exchange, rank, Link::SharedMemory, adjust);
    return "none";
  } catch (const Error &error) {
    return error.what();
  }
}

TEST(Group, AMistakeOnOneRankFailsAllAndCanBeMended) {
  const Exchange exchange(2);
  runProcesses(exchange.size, [&](int rank) {
    EXPECT_EQ(errorOfJoining(exchange, rank, [&](auto &options) { options.deadline_ms = -rank; }),
              concat(rank == 1 ? "" : "on rank 1, ",
                     "shared_bytes, deadline_ms and reserved_sms cannot be negative"));
    EXPECT_EQ(errorOfJoining(exchange, rank,
                             [](auto &options) { options.transport = TPO_TRANSPORT_NCCL; }),
              "NCCL joins GPUs only; on the CPU, use peer memory");
    const Member mended(exchange, rank, Link::SharedMemory);
  });
}

TEST(Group, AFailedAllGatherIsReported) {
  const Exchange exchange(2);
  EXPECT_EQ(errorOfJoining(exchange, 1,
                           [](tpo_group_options_t &options) {
                             options.all_gather = [](void *, const void *, void *, size_t) {
                               return 1;
                             };
                           }),
            "the all_gather callback failed on rank 1");
}

TEST(Group, CpuRanksMustShareAHost) {
  const Exchange exchange(2);
  runProcesses(exchange.size, [&](int rank) {
    poseAsHost(rank);
    EXPECT_EQ(errorOfJoining(exchange, rank), "rank 1 is on another host than rank 0");
  });
}

} // namespace
} // namespace tpo::test
