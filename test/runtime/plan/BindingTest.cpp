#include "plan/Binding.h"
#include "plan/check/Semaphores.h"
#include "runtime/plan/Example.h"

namespace tpo::plan::example {
namespace {

using Shards = std::vector<int64_t>;
using testing::ElementsAre;
using testing::FieldsAre;

std::vector<Range> sharesOf(Extent extent, int tp) {
  std::vector<Range> shares(tp);
  for (int rank = 0; rank < tp; ++rank)
    shares[rank] = extent.on(rank, tp);
  return shares;
}

std::vector<Window> windowsOf(const Shards &shards, int64_t maxShardRows) {
  std::vector<Window> windows;
  WindowCursor cursor(shards, maxShardRows);
  for (Window window; cursor.next(window);)
    windows.push_back(window);
  return windows;
}

TEST(Extent, WholeOnEveryRank) {
  EXPECT_THAT(sharesOf({10}, 2), ElementsAre(Range{0, 10}, Range{0, 10}));
}

TEST(Extent, FirstRanksTakeTheSpareUnits) {
  EXPECT_THAT(sharesOf({32, 4}, 3), ElementsAre(Range{0, 12}, Range{12, 12}, Range{24, 8}));
}

TEST(Extent, NeighboursCopyUnitsWhenThereAreTooFew) {
  EXPECT_THAT(sharesOf({8, 4}, 4), ElementsAre(Range{0, 4}, Range{0, 4}, Range{4, 4}, Range{4, 4}));
}

TEST(Window, EvenShardsGiveTheRemainderToTheFirstRanks) {
  EXPECT_THAT(evenShards(6, 4), ElementsAre(2, 2, 1, 1));
}

TEST(Window, EmptyBatchHasNone) { EXPECT_TRUE(windowsOf({0, 0}, 4).empty()); }

TEST(Window, LongShardsAreCutAndShortOnesRideAlong) {
  const std::vector<Window> windows = windowsOf({2, 9, 0, 4}, 4);
  ASSERT_EQ(windows.size(), 3U);
  EXPECT_EQ(windows[0].tokens, Range(0, 6));
  EXPECT_EQ(windows[1].tokens, Range(6, 4));
  EXPECT_EQ(windows[2].tokens, Range(10, 5));
  EXPECT_EQ(windows[1].shards[0].count, 0);
  EXPECT_EQ(windows[1].shards[1], Range(4, 4));
  EXPECT_EQ(windows[2].shards[1], Range(8, 1));
  EXPECT_EQ(windows[2].shards[3], Range(0, 4));
}

class Bound : public testing::Test {
protected:
  Binding on(int function, int rank) {
    return {plan, plan.functions[function], variantOf(plan, function, pipelined), window, rank};
  }

  Plan plan = makePlan();
  /// Blocks of 1:2 cut these shards into 2+4, 0+0, 3+6 and 1+2 rows.
  Window window = windowsOf({6, 0, 9, 3}, plan.maxShardRows).front();
};

TEST_F(Bound, BlocksCutEveryShardInProportion) {
  EXPECT_EQ(on(gather, 0).piece(0, 2).tokens, Range(6, 3));
  EXPECT_EQ(on(gather, 0).piece(1, 2).tokens, Range(9, 6));
  EXPECT_EQ(on(gather, 0).rowCount({1, Rows::allShards}), 12);
  EXPECT_EQ(on(gather, 3).rowCount({1, 2}), 0);
}

TEST_F(Bound, CutsFallOnTheRowAlignment) {
  variantOf(plan, gather, pipelined).rowAlignment = 4;
  EXPECT_EQ(on(gather, 0).piece(0, 2).tokens, Range(6, 4));
  EXPECT_EQ(on(gather, 0).piece(0, 3).tokens.count, 0);
  EXPECT_EQ(on(gather, 0).piece(1, 3).tokens, Range(15, 3));
}

TEST_F(Bound, EachRowSpaceHasItsOwnOrder) {
  const Binding binding = on(gather, 2);
  EXPECT_EQ(binding.firstRow(0, {1, 0}), 3);
  EXPECT_EQ(binding.firstRow(1, {1, 0}), 9);
  EXPECT_EQ(binding.firstRow(4, {1, 0}), 10);
  EXPECT_EQ(binding.firstRow(4, {1, Rows::allShards}), 6);
}

TEST_F(Bound, ArgumentsSpanTheBatchAndBuffersTheWindow) {
  window = windowsOf({4, 41, 0, 0}, plan.maxShardRows).back();
  const Binding binding = on(gather, 1);
  EXPECT_EQ(binding.firstRow(0, {0, 0}), 32);
  EXPECT_EQ(binding.firstRow(1, {0, 0}), 36);
  EXPECT_EQ(binding.firstRow(4, {0, 0}), 0);
}

TEST_F(Bound, PartsLieSideBySide) {
  EXPECT_EQ(on(gather, 1).pitchOf(5), 48);
  EXPECT_EQ(on(gather, 1).columnsOf({5}), Range(0, 48));
  EXPECT_EQ(on(gather, 1).columnsOf({5, 2}), Range(36, 12));
}

TEST_F(Bound, TransfersLandWhereTheReceiverReads) {
  for (int rank = 0; rank < plan.tp; ++rank)
    for (int distance = 1; distance < plan.tp; ++distance) {
      const int receiver = (rank + distance) % plan.tp;
      const int back = plan.tp - distance;
      EXPECT_THAT(on(gather, rank).transfer({1, 0}, 4, 4, distance),
                  FieldsAre(receiver, on(gather, rank).piece(1, rank).tokens.count,
                            on(gather, rank).firstRow(4, {1, 0}),
                            on(gather, receiver).firstRow(4, {1, back})));
      const Binding reader = on(reduce, receiver);
      EXPECT_THAT(on(reduce, rank).transfer({1, Rows::receiverShard}, 5, 6, distance),
                  FieldsAre(receiver, reader.piece(1, receiver).tokens.count,
                            on(reduce, rank).firstRow(5, {1, distance}),
                            reader.slotRow(6, back) + reader.firstRow(6, {1, 0})));
    }
}

TEST(Semaphores, CountForEachPeerAndLane) {
  const Variant variant{.steps = {{Signal{7, {1, 2}}},
                                  {Signal{8, {1}}, {}, 1},
                                  {Signal{9, {1}}},
                                  {Wait{9, {2}}},
                                  {Wait{8, {2}}},
                                  {Wait{7, {1, 2}}}}};
  const SemaphoreTable table(variant, 3);
  EXPECT_THAT(table.entriesOf(3), ElementsAre(FieldsAre(2, 0, 2)));
  EXPECT_THAT(table.entriesOf(4), ElementsAre(FieldsAre(2, 1, 1)));
  EXPECT_THAT(table.entriesOf(5), ElementsAre(FieldsAre(1, 0, 1), FieldsAre(2, 0, 1)));
  EXPECT_EQ(table.signalsTo(0, 1), 2U);
  EXPECT_EQ(table.signalsTo(1, 2), 0U);
}

TEST(Semaphores, WaitMustMirrorTheSignal) {
  const Variant variant{.steps = {{Signal{0, {1}}}, {Wait{0, {1}}}}};
  EXPECT_EQ(errorOf([&] { SemaphoreTable(variant, 3); }),
            "deadlock: it waits for flag 0 from peer 1, which no step signals");
}

} // namespace
} // namespace tpo::plan::example
