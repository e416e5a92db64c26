// tpo among an engine's own CUDA graphs, collectives and memory.
#include "plan/Error.h"
#include "runtime/transport/Gpu.h"
#include "runtime/transport/LinkTest.h"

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
using Graphs = LinkTest<int, int>;

TEST_P(Graphs, ReplayAnyBatchOfTheirBucketBetweenEagerCalls) {
  const Exchange exchange(std::get<1>(GetParam()));
  runProcesses(exchange.size, [&](int rank) {
    setenv("CUDA_DEVICE_MAX_CONNECTIONS", concat(std::get<2>(GetParam())).c_str(), 1);
    Member member(exchange, rank, link);
    for (const char *strategy : strategies) {
      SCOPED_TRACE(strategy);
      Model model(member, planFor(strategy, exchange.size));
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
  });
}

INSTANTIATE_TEST_SUITE_P(Gpu, Graphs,
                         testing::Combine(gpuLinks, testing::Values(2, 4), testing::Values(1, 32)),
                         nameOfCase);

using Engines = LinkTest<>;

// Over NCCL, both use one communicator.
TEST_P(Engines, RunTheirOwnAllReduceOnAnotherStream) {
  const Exchange exchange(2);
  runProcesses(exchange.size, [&](int rank) {
    EngineNccl nccl(exchange, rank);
    {
      Member member(exchange, rank, link, [&](tpo_group_options_t &options) {
        options.reserved_sms = 16;
        options.nccl_communicator = nccl.communicator;
      });
      if (link == Link::Nccl)
        EXPECT_THAT(member.info().report, HasSubstr("on the engine's communicator"));
      for (const char *strategy : strategies) {
        SCOPED_TRACE(strategy);
        Model model(member, planFor(strategy, exchange.size));
        const Batch batch{{1500, 41}};
        model.tensors.prepare(batch);
        nccl.startAllReduce();
        require(model.launch(batch));
        nccl.startAllReduce();
        require(model.finish());
        nccl.expectAllReduced();
        model.expectRight(batch);
      }
    }
    nccl.startAllReduce();
    nccl.expectAllReduced();
  });
}

TEST_P(Engines, AreToldOfHostMemory) {
  const Exchange exchange(2);
  runProcesses(exchange.size, [&](int rank) {
    Member member(exchange, rank, link);
    Model model(member, planFor("serial", exchange.size));
    const Batch batch{{8}};
    const tpo_batch_t request = batch.view();
    alignas(16) std::array<std::byte, 16> host{};
    void *output = host.data();
    tpo_tensors_t tensors = model.tensors.view();
    tensors.outputs = &output;
    EXPECT_EQ(tpo_executable_launch(model.executable, &request, &tensors, nullptr),
              TPO_INVALID_ARGUMENT);
    EXPECT_THAT(tpo_last_error(), HasSubstr("is not in the memory of this rank's GPU"));
    model.expectToRun({batch});
  });
}

INSTANTIATE_TEST_SUITE_P(Gpu, Engines, testing::Combine(gpuLinks), nameOfCase);

} // namespace
} // namespace tpo::test
