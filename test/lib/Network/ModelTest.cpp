#include "tpo/Network/Model.h"
#include "Fixture.h"

#include <gtest/gtest.h>

namespace tpo::network {
namespace {

constexpr double gigabyte = 1e9;

TEST(ModelTest, PacketHeadersTakeTheirShare) {
  Nics tcp = Nics::usual(Nics::Kind::Tcp, 1);
  EXPECT_DOUBLE_EQ(tcp.payloadShare(), 1448.0 / 1538);
  tcp.overlayBytes = 50;
  EXPECT_DOUBLE_EQ(tcp.payloadShare(), 1398.0 / 1538);
  Nics roce = Nics::usual(Nics::Kind::Roce, 1);
  EXPECT_DOUBLE_EQ(roce.payloadShare(), 4096.0 / 4178);
  roce.mtuBytes = 1500;
  EXPECT_DOUBLE_EQ(roce.payloadShare(), 1024.0 / 1106);
}

TEST(ModelTest, RingOnEthernet) {
  const auto gigabits = [](int64_t nodes) {
    const Estimate ring = estimate(ethernetCluster(), {Op::AllReduce, {nodes, nodes}, gigabyte});
    EXPECT_EQ(ring.algorithm, Algorithm::Ring);
    EXPECT_EQ(ring.traffic.intraNodeBytes, 0);
    return 8 * rateOf(gigabyte, ring.micros);
  };
  EXPECT_NEAR(gigabits(7), 1.37, 0.005);
  EXPECT_NEAR(gigabits(3), 1.77, 0.006);
}

/// Adds up `bytes(from, to)` over all pairs, by the class of their link.
template <typename Bytes>
void expectCountedTraffic(Op op, const Group &group, Bytes bytes) {
  Traffic counted;
  const int64_t local = group.ranks / group.nodes;
  for (int64_t from = 0; from < group.ranks; ++from)
    for (int64_t to = 0; to < group.ranks; ++to)
      if (from != to)
        (from / local == to / local ? counted.intraNodeBytes : counted.interNodeBytes) +=
            bytes(from, to) / group.ranks;
  const Traffic traffic = estimate(rdmaCluster(), {op, group, gigabyte}).traffic;
  EXPECT_NEAR(traffic.intraNodeBytes, counted.intraNodeBytes, 1) << toString(op);
  EXPECT_NEAR(traffic.interNodeBytes, counted.interNodeBytes, 1) << toString(op);
}

TEST(ModelTest, TrafficMatchesACountOverPairs) {
  for (const Group &group : {Group{8, 1}, Group{5, 5}, Group{12, 3}}) {
    const double piece = gigabyte / group.ranks;
    const auto toNext = [&](double bytes) {
      return [=](int64_t from, int64_t to) { return to == (from + 1) % group.ranks ? bytes : 0; };
    };
    expectCountedTraffic(Op::AllGather, group, toNext(gigabyte - piece));
    expectCountedTraffic(Op::ReduceScatter, group, toNext(gigabyte - piece));
    expectCountedTraffic(Op::SendRecv, group, toNext(gigabyte));
    expectCountedTraffic(Op::AllToAll, group, [&](int64_t, int64_t) { return piece; });
  }
}

TEST(ModelTest, AllReduceChoosesItsAlgorithm) {
  Topology topology = rdmaCluster();
  const auto chosen = [&](Group group, double bytes) {
    return estimate(topology, {Op::AllReduce, group, bytes}).algorithm;
  };
  EXPECT_EQ(chosen({8, 1}, gigabyte), Algorithm::Ring);
  EXPECT_EQ(chosen({128, 16}, 1e6), Algorithm::Tree);
  EXPECT_EQ(chosen({128, 16}, 1000 * gigabyte), Algorithm::Ring);
  topology.nodeLink.inSwitchEfficiency = 0.8;
  topology.nodeLink.inSwitchMicros = 25;
  EXPECT_EQ(chosen({8, 1}, gigabyte), Algorithm::InSwitch);
  EXPECT_EQ(chosen({8, 1}, 1e3), Algorithm::Ring);
  EXPECT_EQ(chosen({2, 1}, gigabyte), Algorithm::Ring);
  EXPECT_EQ(chosen({16, 2}, gigabyte), Algorithm::Hierarchical);
}

TEST(ModelTest, TreeOnTwoNodesSendsTheBufferOnceEachWay) {
  const Estimate tree = estimate(ethernetCluster(), {Op::AllReduce, {16, 2}, gigabyte});
  EXPECT_EQ(tree.algorithm, Algorithm::Tree);
  EXPECT_DOUBLE_EQ(8 * tree.traffic.interNodeBytes, gigabyte);
  EXPECT_DOUBLE_EQ(tree.traffic.intraNodeBytes, 1.75 * gigabyte);
}

TEST(ModelTest, GroupsShareANodesNics) {
  Topology topology = rdmaCluster();
  const auto wireMicros = [&](int64_t groupsPerNode) {
    return estimate(topology, {Op::AllGather, {4, 4, groupsPerNode}, gigabyte}).wireMicros;
  };
  EXPECT_DOUBLE_EQ(wireMicros(1), 15000);
  EXPECT_DOUBLE_EQ(wireMicros(8), 15000);
  topology.nics.perNode = 2;
  EXPECT_DOUBLE_EQ(wireMicros(8), 60000);
}

TEST(ModelTest, ACurveBetweenNodesServesOnlyItsOwnGroup) {
  Topology topology = rdmaCluster();
  topology.curves = {{Op::AllGather, {16, 2}, {{1000, 7}}}};
  EXPECT_EQ(estimate(topology, {Op::AllGather, {16, 2}, 3000}).micros, 21);
  for (const Group &other : {Group{16, 1}, Group{16, 4}, Group{16, 2, 2}})
    EXPECT_FALSE(estimate(topology, {Op::AllGather, other, 3000}).isFromCurve);
}

TEST(ModelTest, ScalingDividesEveryTime) {
  const Transfer transfer{Op::AllReduce, {32, 4}, 1e7};
  EXPECT_DOUBLE_EQ(estimate(rdmaCluster().scaled(0.5), transfer).micros,
                   2 * estimate(rdmaCluster(), transfer).micros);
}

} // namespace
} // namespace tpo::network
