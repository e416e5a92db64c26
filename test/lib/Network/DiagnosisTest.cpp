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

TEST(DiagnosisTest, ARingMayFillTheLinkWhereATreeWouldSendLess) {
  // Each node sends 15/8 of the buffer in a ring, and all of it once in a tree.
  const Transfer transfer{Op::AllReduce, {16, 2}, 1e9};
  const double ringLimit = 2.5 / 8 * 1448 / 1538 * 8 / 15;
  const Diagnosis ring = diagnose(ethernetCluster(), transfer, ringLimit);
  EXPECT_EQ(ring.verdict, Verdict::AtLinkLimit);
  EXPECT_EQ(ring.algorithm, Algorithm::Ring);
  EXPECT_EQ(ring.betterAlgorithm, Algorithm::Tree);
  EXPECT_NEAR(ring.limitGigabytesPerSecond, ringLimit, 1e-9);
  EXPECT_THAT(ring.remedies.at(0).action, StartsWith("Reduce hierarchically"));
  EXPECT_NEAR(ring.remedies.at(0).trafficShare, 8.0 / 15, 1e-9);

  for (const double share : {0.7, 1.3})
    EXPECT_EQ(diagnose(ethernetCluster(), transfer, share * ringLimit).verdict,
              Verdict::BelowLinkLimit);
  EXPECT_THAT(firstCause(ethernetCluster(), transfer, ringLimit, {.usesHostMemory = true}),
              StartsWith("No peer access"));
}

TEST(DiagnosisTest, WhatANodeIsExpectedToReachIsNoFault) {
  // The links allow 400 GB/s, and the curve has 10 at 1 MB and 250 at 1 GB.
  Topology topology = rdmaCluster();
  topology.curves = {{Op::SendRecv, {8}, {{1e6, 100}, {1e9, 4000}}}};
  const Transfer large{Op::SendRecv, {8}, 1e9};
  EXPECT_EQ(diagnose(topology, large, 250).verdict, Verdict::AtLinkLimit);
  EXPECT_EQ(diagnose(topology, large, 210).verdict, Verdict::BelowLinkLimit);

  const Diagnosis small = diagnose(topology, {Op::SendRecv, {8}, 1e6}, 10);
  EXPECT_TRUE(small.matchesProfile && small.isHealthy);
  ASSERT_EQ(small.causes.size(), 1U);
  EXPECT_THAT(small.causes[0].name, StartsWith("The message is too small"));
}

TEST(DiagnosisTest, OnlyTheLineRateOfNvLinkIsImpossible) {
  // It delivers an estimated 400 GB/s of 514.
  const auto verdict = [](double busRate) {
    return diagnose(rdmaCluster(), {Op::AllGather, {8}, 1e9}, busRate * 8 / 7).verdict;
  };
  EXPECT_EQ(verdict(510), Verdict::AtLinkLimit);
  EXPECT_EQ(verdict(520), Verdict::AboveLinkLimit);
}

TEST(DiagnosisTest, AnEighthIsOneNicOrBitsForBytes) {
  EXPECT_THAT(firstCause(rdmaCluster(), fourNodesOfEight, 50), StartsWith("A node has one NIC"));
  EXPECT_THAT(firstCause(ethernetCluster(), sevenNodes, 1.37 / 64), StartsWith("Bits were read"));
}

} // namespace
} // namespace tpo::network
