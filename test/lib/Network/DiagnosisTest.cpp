#include "tpo/Network/Diagnosis.h"
#include "Fixture.h"

#include <gmock/gmock.h>

namespace tpo::network {
namespace {

using testing::StartsWith;

const Transfer sevenNodes{Op::AllReduce, {7, 7}, 1e9};
const Transfer fourNodesOfEight{Op::AllGather, {32, 4}, 8e9};

std::string firstCause(const Topology &topology, const Transfer &transfer, double rate,
                       const Evidence &evidence = {}) {
  const Diagnosis diagnosis = diagnose(topology, transfer, rate, evidence);
  return diagnosis.causes.empty() ? "none" : diagnosis.causes.front().name;
}

TEST(DiagnosisTest, SevenNodesOnEthernetFillTheLink) {
  const auto verdict = [](double gigabits) {
    return diagnose(ethernetCluster(), sevenNodes, gigabits / 8).verdict;
  };
  EXPECT_EQ(verdict(1.4), Verdict::AtLinkLimit);
  EXPECT_EQ(verdict(1.0), Verdict::BelowLinkLimit);
  EXPECT_EQ(verdict(1.8), Verdict::AboveLinkLimit);
}

TEST(DiagnosisTest, ASlowCurveDoesNotLowerTheLimit) {
  Topology topology = ethernetCluster();
  topology.nics.efficiency = 0.1;
  topology.curves = {{Op::AllReduce, {7, 7}, {{1e9, 1e8}}}};
  EXPECT_EQ(diagnose(topology, sevenNodes, 0.01).verdict, Verdict::BelowLinkLimit);
}

TEST(DiagnosisTest, RemediesSayHowMuchTrafficIsLeft) {
  const Diagnosis diagnosis = diagnose(ethernetCluster(), {Op::ReduceScatter, {16, 2}, 1e9}, 0.3);
  std::vector<double> shares;
  shares.reserve(diagnosis.remedies.size());
  for (const Remedy &remedy : diagnosis.remedies)
    shares.push_back(remedy.trafficShare);
  // Accumulation, bf16, half the buffer instead of 15/16 of it, and TP inside a node.
  EXPECT_THAT(shares, testing::ElementsAre(0.25, 0.5, testing::DoubleEq(8.0 / 15), 0));
}

TEST(DiagnosisTest, TheRateRanksTheCauses) {
  EXPECT_THAT(firstCause(ethernetCluster(), sevenNodes, 0.54 / 8), StartsWith("A wrong interface"));
  EXPECT_THAT(firstCause(ethernetCluster(), sevenNodes, 0.9 / 8), StartsWith("An overlay"));
  EXPECT_THAT(firstCause(rdmaCluster(), fourNodesOfEight, 2), StartsWith("Sockets"));
  EXPECT_THAT(firstCause(rdmaCluster(), fourNodesOfEight, 100), StartsWith("Some NICs"));
  EXPECT_THAT(firstCause(rdmaCluster(), {Op::AllGather, {8}, 1e9}, 8), StartsWith("No peer"));
  EXPECT_THAT(firstCause(rdmaCluster(), {Op::AllGather, {8}, 1e4}, 0.8), StartsWith("The message"));
}

TEST(DiagnosisTest, TheLogOutweighsTheRate) {
  EXPECT_THAT(firstCause(rdmaCluster(), fourNodesOfEight, 2, {.usesHostMemory = true}),
              StartsWith("No peer access"));
  EXPECT_THAT(firstCause(rdmaCluster(), fourNodesOfEight, 2, {.usesRdma = true}),
              testing::Not(StartsWith("Sockets")));
}

TEST(DiagnosisTest, TooHighAFigureWasMisread) {
  EXPECT_EQ(firstCause(ethernetCluster(), sevenNodes, 2.3 / 8), "The figure is a bus bandwidth");
  EXPECT_THAT(firstCause(ethernetCluster(), sevenNodes, 1.4), StartsWith("Bits were read"));
}

} // namespace
} // namespace tpo::network
