#include "tpo/Network/Experts.h"
#include "Fixture.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <random>
#include <set>

namespace tpo::network {
namespace {

TEST(ExpertsTest, DeepSeekV3OnTwoNodes) {
  const Transfer transfer{Op::Dispatch, {16, 2}, 4096 * 7168 * 2, {256, 8}};
  EXPECT_NEAR(expertTraffic(transfer).interNodeBytes, 58.5e6, 0.05e6);
  EXPECT_NEAR(expertTraffic(transfer).intraNodeBytes, 335e6, 0.5e6);
  EXPECT_NEAR(deepEpTraffic(transfer).interNodeBytes, 117e6, 0.5e6);
  EXPECT_NEAR(deepEpTraffic(transfer).intraNodeBytes, 383e6, 0.5e6);
  EXPECT_EQ(fp8TokenBytes(7168), 7168 + (56 * 4));
}

std::vector<int64_t> draw(int64_t count, int64_t among, std::mt19937 &random) {
  std::set<int64_t> drawn;
  while (std::ssize(drawn) < count)
    drawn.insert(static_cast<int64_t>(random() % among));
  return {drawn.begin(), drawn.end()};
}

/// Follows tokens of one byte from rank 0, hop by hop.
void expectSampledTraffic(const Group &group, const Routing &routing) {
  constexpr int tokens = 10000;
  std::mt19937 random(1);
  const int64_t local = group.ranks / group.nodes;
  const int64_t expertsPerNode = routing.experts / group.nodes;
  const int64_t openNodes = routing.nodeLimit > 0 ? routing.nodeLimit : group.nodes;
  Traffic wire;
  Traffic counted;
  for (int token = 0; token < tokens; ++token) {
    const std::vector<int64_t> open = draw(openNodes, group.nodes, random);
    std::set<int64_t> ranks;
    std::set<int64_t> nodes;
    for (const int64_t pick : draw(routing.topK, openNodes * expertsPerNode, random)) {
      const int64_t node = open[pick / expertsPerNode];
      nodes.insert(node);
      ranks.insert((node * local) + (pick % expertsPerNode / (expertsPerNode / local)));
    }
    wire.interNodeBytes += nodes.size() - nodes.count(0);
    wire.intraNodeBytes += std::ranges::count_if(ranks, [&](int64_t rank) { return rank % local; });
    counted.interNodeBytes += group.nodes > 1 ? nodes.size() : 0;
    counted.intraNodeBytes += ranks.size();
  }
  const Transfer transfer{Op::Dispatch, group, tokens, routing};
  for (const auto &[formula, sampled] :
       {std::pair(expertTraffic(transfer), wire), std::pair(deepEpTraffic(transfer), counted)}) {
    EXPECT_NEAR(formula.interNodeBytes, sampled.interNodeBytes, 0.015 * sampled.interNodeBytes);
    EXPECT_NEAR(formula.intraNodeBytes, sampled.intraNodeBytes, 0.015 * sampled.intraNodeBytes);
  }
}

TEST(ExpertsTest, FormulasMatchSampledRoutings) {
  expectSampledTraffic({16, 2}, {256, 8});
  expectSampledTraffic({64, 8}, {256, 8});
  expectSampledTraffic({8, 1}, {8, 2});
  expectSampledTraffic({4, 4}, {8, 7});
}

TEST(ExpertsTest, FormulasMatchSampledRoutingsWithANodeLimit) {
  expectSampledTraffic({64, 8}, {256, 8, 4});
  expectSampledTraffic({16, 4}, {64, 6, 1});
}

TEST(ExpertsTest, RefusesImpossibleRoutings) {
  EXPECT_EQ(refusalOf([] { validateRouting({100, 8}, {16, 2}); }),
            "100 experts cannot be split over 16 ranks; use a number of ranks that divides the "
            "experts");
  EXPECT_EQ(refusalOf([] { validateRouting({16, 9, 1}, {16, 2}); }),
            "a token cannot pick 9 of the 8 experts that it may reach; lower top-k, or raise the "
            "node limit");
}

} // namespace
} // namespace tpo::network
