// What a run sends between two nodes of eight, beside what the simulator has priced.
#include "kernels/reduce_add_norm/SummedInboxes.h"
#include "plan/json/PlanJson.h"
#include "plan/serial/SerialPlan.h"
#include "runtime/transport/FakeNccl.h"
#include "tpo/Simulator/ChooseCluster.h"
#include "tpo/Simulator/StepCost.h"

#include <gtest/gtest.h>

namespace tpo::test {
namespace {

constexpr int ranksPerNode = 8;
constexpr int64_t trafficTokens = 512;

struct Bytes {
  double priced = 0;
  /// A ring passes all but one rank's rows over each of its hops, of which two join the nodes.
  double ofRing = 0;
};

Bytes expectedBytes(const plan::Plan &plan, const std::vector<int64_t> &shards) {
  const Cluster cluster = requireCluster(plan.cluster);
  Bytes bytes;
  for (const plan::Call &call : plan.calls) {
    const plan::Function &function = plan.functions[call.function];
    const plan::Variant &variant = function.variants[function.variantIndexFor(trafficTokens)];
    const std::vector<bool> isSummed = kernels::findSummedInboxes(plan, function, variant);
    plan::Window window;
    plan::windowsOf(plan, function, shards).next(window);
    const plan::Binding binding(plan, function, variant, window, 0);
    for (const plan::Step &step : variant.steps)
      if (const auto whole = plan::collectiveOf(function, variant, step, plan.tp)) {
        const network::Transfer transfer =
            ncclTransferOf(cluster, binding, *whole, step.rows, isSummed[whole->destination]);
        bytes.priced +=
            plan.tp * network::estimate(cluster.topology, transfer).traffic.interNodeBytes;
        bytes.ofRing += 2.0 * binding.rowCount({step.rows.block}) *
                        binding.rowBytes(whole->source) * (plan.tp - 1) / plan.tp;
      }
  }
  return bytes;
}

TEST(Traffic, BetweenNodesIsWhatIsPricedAndARings) {
  const char *moved = std::getenv("TPO_PLANS_DIR");
  for (const char *name : {"nodes_serial", "nodes_pipelined"}) {
    const auto plan = std::make_shared<const plan::Plan>(
        plan::loadPlan(concat(moved ? moved : TPO_PLANS_DIR, "/", name, "-tp16.json")));
    FakeNccl nccl;
    harness::Session session(plan, FakeNccl::sessionOver(TPO_TRANSPORT_NCCL));
    const auto countFor = [&](int64_t tokens, const std::vector<int64_t> &shards = {}) {
      nccl.bytesSent.clear();
      session.run({{tokens}, shards});
      double crossed = 0;
      for (const auto &[ends, bytes] : nccl.bytesSent)
        crossed += ends.first / ranksPerNode != ends.second / ranksPerNode ? bytes : 0;
      return crossed;
    };
    const Bytes expected = expectedBytes(*plan, plan::evenShards(trafficTokens, plan->tp));
    EXPECT_GT(expected.priced, 0) << name;
    EXPECT_DOUBLE_EQ(countFor(trafficTokens), expected.priced) << name;
    EXPECT_LE(expected.priced, 1.1 * expected.ofRing) << name;
    EXPECT_LE(countFor(trafficTokens - 5), 1.1 * expected.ofRing) << name;
    // The price is of the busiest hop. With no rows beside them, so are those between the nodes.
    std::vector<int64_t> uneven(plan->tp, trafficTokens / plan->tp);
    for (const int first : {0, ranksPerNode}) {
      uneven[first] = uneven[first + ranksPerNode - 1] = 0;
      uneven[first + 1] = uneven[first + 2] = 2 * trafficTokens / plan->tp;
    }
    const double priced = expectedBytes(*plan, uneven).priced;
    EXPECT_NEAR(countFor(trafficTokens, uneven), priced, 0.01 * priced) << name;
  }
}

} // namespace
} // namespace tpo::test
