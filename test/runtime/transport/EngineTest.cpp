// tpo among an engine's own CUDA graphs, collectives and memory.
#include "runtime/transport/Gpu.h"
#include "runtime/transport/TransportTest.h"
#include "support/Error.h"

#include <list>
#include <sys/socket.h>
#include <thread>

namespace tpo::test {
namespace {

using harness::Batch;
using harness::require;
using testing::HasSubstr;

/// `lengths` in the shards of `bucket`, whose last rows they leave empty.
Batch withinBucket(std::vector<int64_t> lengths, const Batch &bucket, int tp, int64_t number) {
  Batch batch{std::move(lengths), {}, number};
  for (int rank = 0; rank < tp; ++rank) {
    const plan::Range shard = plan::evenShare(bucket.tokens(), tp, rank);
    batch.shardRows.push_back(std::clamp<int64_t>(batch.tokens() - shard.begin, 0, shard.count));
  }
  return batch;
}

tpo_status_t prepareReplay(Model &model, const Batch &bucket, const Batch &batch) {
  tpo_batch_t request = batch.view();
  request.shard_rows = nullptr;
  return tpo_executable_prepare_replay(model.executable, bucket.tokens(), &request,
                                       model.member.backend->stream());
}

void expectToReplay(Model &model, const Graph &graph, const Batch &bucket, const Batch &batch) {
  // The padding starts as NaN.
  const plan::Tensor &input =
      model.plan->tensors[model.plan->tensorsWith(plan::Tensor::Role::Input).front()];
  model.member.backend->fillWithNaN(const_cast<void *>(model.tensors.view().inputs[0]),
                                    model.plan->bytesOf(input));
  model.tensors.prepare(batch);
  require(prepareReplay(model, bucket, batch));
  graph.replay();
  require(model.finish());
  model.expectRight(batch);

  const std::vector<std::byte> all = model.tensors.download(bucket, 0).bytes;
  const auto padding = std::span(all).subspan(model.tensors.download(batch, 0).bytes.size());
  EXPECT_EQ(std::ranges::count(padding, std::byte{0}), std::ssize(padding));
}

/// The ranks, and CUDA_DEVICE_MAX_CONNECTIONS.
using Graphs = TransportTest<int, int>;

TEST_P(Graphs, ReplayAnyBatchOfTheirBucketBetweenEagerCalls) {
  const Exchange exchange(std::get<1>(GetParam()));
  runProcesses(exchange.size, [&](int rank) {
    limitConnections(std::get<2>(GetParam()));
    Member member(exchange, rank, link);
    std::list<Model> models;
    std::vector<const char *> names{"flow-pipelined", "flow-fused"};
    names.insert(names.end(), strategies.begin(), strategies.end());
    for (const char *strategy : names) {
      SCOPED_TRACE(strategy);
      Model &model = models.emplace_back(member, planFor(strategy, exchange.size));
      const Batch small{{64, 0, 0}};
      const Batch large{{1024, 0, 0, 0, 0}};
      const Graph smallGraph(member, [&] { require(model.launch(small)); });
      // One graph may hold many launches.
      const Graph largeGraph(member, [&] {
        require(model.launch(large));
        require(model.launch(large));
      });

      int64_t number = 0;
      const auto replay = [&](const Graph &graph, const Batch &bucket,
                              const std::vector<int64_t> &lengths) {
        expectToReplay(model, graph, bucket,
                       withinBucket(lengths, bucket, exchange.size, ++number));
      };
      replay(largeGraph, large, {300, 1, 77, 200, 9});
      replay(smallGraph, small, {5, 59});
      model.expectToRun({{{700, 33}, {}, ++number}});
      replay(smallGraph, small, {3});
      replay(largeGraph, large, {1024});
      replay(smallGraph, small, {});

      EXPECT_EQ(prepareReplay(model, small, {{1, 1, 1, 1}}), TPO_INVALID_ARGUMENT);
      EXPECT_THAT(tpo_last_error(),
                  HasSubstr("4 tokens in 4 sequences, but the bucket holds 64 in 3"));
      EXPECT_EQ(prepareReplay(model, {{65}}, small), TPO_INVALID_ARGUMENT);
      EXPECT_THAT(tpo_last_error(), HasSubstr("no launch of 65 tokens has been captured"));
    }

    const Batch bucket{{64, 0, 0}};
    EXPECT_EQ(prepareReplay(models.back(), bucket, {{rank == 1 ? 9 : 8}}), TPO_MISMATCH);
    EXPECT_THAT(tpo_last_error(), HasSubstr("rank 1 passed another batch (9 tokens) than rank 0"));
  });
}

INSTANTIATE_TEST_SUITE_P(Gpu, Graphs,
                         testing::Values(std::tuple(Link::CudaIpc, 2, 32),
                                         std::tuple(Link::CudaIpc, 4, 1),
                                         std::tuple(Link::CudaIpc, 4, 8),
                                         std::tuple(Link::Nccl, 2, 1),
                                         std::tuple(Link::Nccl, 4, 32)),
                         nameOfCase);

/// Whether the engine says how to abort it.
using LentCommunicator = TransportTest<bool>;

TEST_P(LentCommunicator, ServesBothAndIsStoppedByAFailure) {
  const Exchange exchange(2);
  const bool canAbort = std::get<bool>(GetParam());
  runProcesses(exchange.size, [&](int rank) {
    EngineNccl nccl(exchange, rank);
    const auto lend = [&](tpo_group_options_t &options) {
      options.nccl_communicator = nccl.communicator;
      options.abort_communicator = canAbort ? EngineNccl::abort : nullptr;
      options.abort_context = &nccl;
    };
    const Batch batch{{1500, 41}};
    {
      Member member(exchange, rank, link, lend);
      EXPECT_THAT(member.info().report,
                  HasSubstr(canAbort || EngineNccl::canRevoke() ? "on the engine's communicator"
                                                                : "cannot revoke the engine's"));
      Model(member, planFor("pipelined", exchange.size)).expectToRun({batch});
    }
    nccl.startAllReduce();
    nccl.expectAllReduced();
    EXPECT_EQ(nccl.aborts, 0);
    {
      Member member(exchange, rank, link, lend);
      Model model(member, planFor("pipelined", exchange.size));
      model.expectToRun({batch});
      member.shortenDeadline(std::chrono::seconds(2));
      if (rank == 1)
        enqueueOnHost(member.backend->stream(), [&] { member.awaitFailure(); });
      model.launch(batch);
      EXPECT_EQ(model.finish(), TPO_TIMEOUT);
      model.expectNaN(batch);
    }
    EXPECT_EQ(nccl.aborts, canAbort ? 1 : 0);
  });
}

INSTANTIATE_TEST_SUITE_P(Gpu, LentCommunicator,
                         testing::Combine(testing::Values(Link::Nccl), testing::Bool()),
                         nameOfCase);

/// The TCP connections that this process holds.
std::vector<int> listConnections() {
  std::vector<int> numbers;
  for (const auto &entry : std::filesystem::directory_iterator("/proc/self/fd")) {
    const int number = std::stoi(entry.path().filename());
    sockaddr_storage peer{};
    if (socklen_t bytes = sizeof(peer);
        getpeername(number, reinterpret_cast<sockaddr *>(&peer), &bytes) == 0 &&
        peer.ss_family != AF_UNIX)
      numbers.push_back(number);
  }
  return numbers;
}

using NcclBesidePeerMemory = TransportTest<>;

// NCCL takes the processes for hosts of their own, and tpo sees the one host that there is.
TEST_P(NcclBesidePeerMemory, RunsTheSerialScheduleAndItsErrorsAreNamed) {
  const TemporaryFolder cache;
  const Exchange exchange(2);
  runProcesses(exchange.size, [&](int rank) {
    setenv("TPO_CACHE_DIR", cache.path.c_str(), 1);
    const std::vector<int> inherited = listConnections();
    EngineNccl nccl(exchange, rank);
    std::vector<int> ofNccl = listConnections();
    std::erase_if(ofNccl, [&](int number) { return std::ranges::count(inherited, number) > 0; });
    Member member(exchange, rank, link, [&](tpo_group_options_t &options) {
      options.nccl_communicator = nccl.communicator;
      options.abort_communicator = EngineNccl::abort;
      options.abort_context = &nccl;
      options.trial = TPO_TRIAL_AUTO;
    });
    EXPECT_THAT(member.info().report, HasSubstr(" us by peer copies and "));
    Model serial(member, planFor("serial", exchange.size));
    Model fused(member, planFor("fused", exchange.size));
    const Batch batch{{1500, 41}};
    const Graph graph(member, [&] { require(serial.launch(batch)); });
    for (Model *model : {&serial, &fused, &serial, &fused})
      model->expectToRun({batch});
    expectToReplay(serial, graph, batch, batch);

    // It fails on NCCL's own thread, after the call has returned.
    serial.tensors.prepare(batch);
    enqueueOnHost(member.backend->stream(), [&] {
      std::this_thread::sleep_for(std::chrono::milliseconds(300));
      for (const int number : ofNccl)
        shutdown(number, SHUT_RDWR);
    });
    member.shortenDeadline(std::chrono::minutes(1));
    const auto start = std::chrono::steady_clock::now();
    serial.launch(batch);
    member.awaitFailure();
    std::cout << "named after "
              << (std::chrono::steady_clock::now() - start) / std::chrono::milliseconds(1)
              << " ms\n";
    EXPECT_EQ(serial.finish(), TPO_DEVICE_ERROR);
    EXPECT_THAT(tpo_last_error(), HasSubstr(", NCCL "));
    serial.expectNaN(batch);
  });
}

INSTANTIATE_TEST_SUITE_P(Gpu, NcclBesidePeerMemory,
                         testing::Combine(testing::Values(Link::CudaIpc)), nameOfCase);

using Teardown = TransportTest<bool>;

// The parameter is whether the group has broken by then.
TEST_P(Teardown, DoesNotWaitForAGraph) {
  const Exchange exchange(2);
  runProcesses(exchange.size, [&](int rank) {
    std::optional<Graph> graph;
    const Batch batch{{60, 4}};
    {
      Member member(exchange, rank, link);
      Model model(member, planFor("serial", exchange.size));
      graph.emplace(member, [&] { require(model.launch(batch)); });
      expectToReplay(model, *graph, batch, batch);
      if (std::get<bool>(GetParam()))
        EXPECT_EQ(model.launch({{20 + rank}}), TPO_MISMATCH);
    }
    Member member(exchange, rank, link);
    Model model(member, planFor("serial", exchange.size));
    model.expectToRun({batch});
    graph.reset();
    model.expectToRun({batch});
  });
}

INSTANTIATE_TEST_SUITE_P(Gpu, Teardown,
                         testing::Combine(testing::Values(Link::Nccl), testing::Bool()),
                         nameOfCase);

using PerThreadStream = TransportTest<>;

// NCCL may launch from another thread, which has another such stream.
TEST_P(PerThreadStream, OrdersNcclsKernelsToo) {
  const Exchange exchange(2);
  runProcesses(exchange.size, [&](int rank) {
    Member member(exchange, rank, link);
    Model model(member, planFor("serial", exchange.size));
    const Batch batch{{1500, 40}};
    model.tensors.prepare(batch);
    const tpo_batch_t request = batch.view();
    const tpo_tensors_t tensors = model.tensors.view();
    // NOLINTNEXTLINE(performance-no-int-to-ptr): this is cudaStreamPerThread.
    require(
        tpo_executable_launch(model.executable, &request, &tensors, reinterpret_cast<void *>(2)));
    require(tpo_group_synchronize(member.group));
    model.expectRight(batch);
  });
}

INSTANTIATE_TEST_SUITE_P(Gpu, PerThreadStream, testing::Combine(testing::Values(Link::Nccl)),
                         nameOfCase);

using BadArguments = TransportTest<>;

// Only rank 0 makes them, while rank 1 waits in the launch that follows.
TEST_P(BadArguments, AreNamedAndLeaveTheGroupUsable) {
  const Exchange exchange(2);
  runProcesses(exchange.size, [&](int rank) {
    Member member(exchange, rank, link);
    Model model(member, planFor("serial", exchange.size));
    const Batch batch{{8}};
    const auto refusalOf = [&](const std::function<void(tpo_tensors_t &)> &spoil) {
      const tpo_batch_t request = batch.view();
      tpo_tensors_t tensors = model.tensors.view();
      spoil(tensors);
      EXPECT_EQ(tpo_executable_launch(model.executable, &request, &tensors, nullptr),
                TPO_INVALID_ARGUMENT);
      return std::string(tpo_last_error());
    };
    alignas(16) std::array<std::byte, 16> host{};
    void *output = host.data();
    if (const int64_t bytes = model.plan->scratchBytes; rank == 0) {
      const std::string refusal = refusalOf([](auto &tensors) { tensors.scratch_bytes = 1; });
      EXPECT_TRUE(refusal.starts_with("the scratch memory has 1 bytes, but this batch needs "));
      EXPECT_TRUE(refusal.ends_with(concat("; ", bytes, " serve any batch")));
      EXPECT_EQ(refusalOf([](auto &tensors) { tensors.scratch = nullptr; }),
                "field 'scratch' is null");
      EXPECT_EQ(refusalOf([](auto &tensors) {
                  tensors.scratch = static_cast<std::byte *>(tensors.scratch) + 16;
                }),
                "field 'scratch' is not aligned to 256 bytes");
      EXPECT_THAT(refusalOf([](auto &tensors) { tensors.weights = nullptr; }),
                  testing::MatchesRegex("weight '.+' is null"));
      EXPECT_THAT(refusalOf([](auto &tensors) { tensors.struct_size = 0; }),
                  HasSubstr("argument 'tensors' has struct_size 0; set it to the struct's sizeof"));
      if (link != Link::SharedMemory)
        EXPECT_THAT(refusalOf([&](auto &tensors) { tensors.outputs = &output; }),
                    HasSubstr("is not in the memory of this rank's GPU"));
    }
    model.expectToRun({batch});
  });
}

INSTANTIATE_TEST_SUITE_P(Links, BadArguments,
                         testing::Combine(testing::Values(Link::SharedMemory, Link::CudaIpc)),
                         nameOfCase);

} // namespace
} // namespace tpo::test
