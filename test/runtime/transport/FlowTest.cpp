// Blocks that flow through attention, between processes.
#include "plan/flow/Flow.h"
#include "plan/fusion/Fusion.h"
#include "runtime/transport/TransportTest.h"

#include <list>

namespace tpo::test {
namespace {

/// A flow of at least this many tokens has several blocks.
constexpr int64_t flowingTokens = 200;

using Flow = TransportTest<>;

TEST_P(Flow, MatchesTheReferenceOnAnyShards) {
  const Exchange exchange(4);
  runProcesses(exchange.size, [&](int rank) {
    Member member(exchange, rank, link);
    std::list<Model> models;
    for (const char *name : {"flow-pipelined", "flow-fused", "flow-training"}) {
      SCOPED_TRACE(name);
      Model &model = models.emplace_back(member, planFor(name, exchange.size));
      std::vector<harness::Batch> batches = drawBatches(*model.plan, link, 4);
      batches.push_back({{flowingTokens - 30, 30}, {0, 9, flowingTokens - 9, 0}, 4});
      for (const harness::Batch &batch : batches) {
        model.tensors.zeroGradients();
        model.expectToRun({batch});
      }
    }
  });
}

INSTANTIATE_TEST_SUITE_P(Links, Flow, testing::Combine(everyLink), nameOfCase);

// Otherwise the cases above would quietly stop covering what they are for.
TEST(Group, TheFlowsHaveBlocksAndSeveralMultiGemmKernels) {
  for (const char *name : {"flow-pipelined", "flow-training"}) {
    const plan::Plan plan = planFor(name, 4);
    const plan::Function &function = programFor(plan, flowingTokens).functions.front();
    EXPECT_GT(function.variants[function.variantIndexFor(flowingTokens)].blocks.size(), 1) << name;
  }
  const plan::Plan plan = planFor("flow-fused", 4);
  EXPECT_GT(plan::fusedGroupsOf(plan.flows.at(0).functions.at(1).variants.back()).size(), 1);
}

} // namespace
} // namespace tpo::test
