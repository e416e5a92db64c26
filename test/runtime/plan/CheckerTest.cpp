#include "plan/check/Checker.h"
#include "plan/check/Samples.h"
#include "plan/validate/Validate.h"
#include "runtime/plan/Example.h"

#include <numeric>

namespace tpo::plan::example {
namespace {

using Shards = std::vector<int64_t>;
using testing::HasSubstr;

class Checker : public testing::Test {
protected:
  std::vector<Step> &steps(int function, int variant = pipelined) {
    return variantOf(plan, function, variant).steps;
  }
  std::vector<Buffer> &buffers(int function, int variant = pipelined) {
    return variantOf(plan, function, variant).buffers;
  }

  /// Takes a step out, and renumbers the references to later ones.
  static void remove(std::vector<Step> &steps, int index) {
    steps.erase(steps.begin() + index);
    for (Step &step : steps)
      for (int &earlier : step.after)
        earlier -= earlier > index ? 1 : 0;
  }

  /// What the checker says about a plan that validation has nothing against.
  std::string verdict(const Shards &shards = {6, 6, 6, 6}) {
    validate(plan);
    const std::optional<Fault> fault = checkBatch(plan, shards);
    EXPECT_EQ(checkPlan(plan).has_value(), fault.has_value());
    return fault ? fault->message : "ok";
  }

  Plan plan = makePlan();
};

TEST_F(Checker, AcceptsTheExample) {
  for (const int tp : {2, 3, 4, 6, 12})
    EXPECT_EQ(checkPlan(makePlan(tp)).value_or(Fault{"ok"}).message, "ok");
  for (const Shards &shards : {Shards{0, 0, 0, 0}, {0, 0, 1, 0}, {64, 0, 0, 0}, {3, 40, 0, 21}})
    EXPECT_EQ(verdict(shards), "ok");
}

TEST_F(Checker, RefusesShardsThatAreNoBatch) {
  EXPECT_EQ(checkBatch(plan, Shards{1, 2})->message,
            "shards 1,2 are not a batch of up to 64 tokens on 4 ranks");
  EXPECT_TRUE(checkBatch(plan, Shards{5, -1, 0, 0}));
  EXPECT_TRUE(checkBatch(plan, Shards{33, 32, 0, 0}));
  EXPECT_TRUE(checkBatch(plan, Shards{INT64_MAX, INT64_MAX, 2, 0}));
}

TEST_F(Checker, FaultSaysWhere) {
  remove(steps(reduce), 14);
  const std::optional<Fault> fault = checkPlan(plan);
  ASSERT_TRUE(fault);
  EXPECT_EQ(std::tie(fault->function, fault->variant, fault->step),
            std::tuple(reduce, pipelined, 14));
}

TEST_F(Checker, WaitThatNothingSignals) {
  remove(steps(gather), 4);
  EXPECT_EQ(verdict(), "function gather, variant 1, step 7 (wait): deadlock: it waits for flag 1 "
                       "from peer 1, which no step signals");
}

TEST_F(Checker, WaitsInACycle) {
  steps(gather)[1].lane = computeLane;
  std::swap(steps(gather)[0], steps(gather)[1]);
  EXPECT_EQ(verdict(), "function gather, variant 1, step 0 (wait): deadlock: rank 0 waits for step "
                       "1 (signal) on rank 1, which is itself held up by a wait");
}

TEST_F(Checker, CycleThroughAnotherLane) {
  std::swap(steps(gather)[0], steps(gather)[1]);
  steps(gather)[1].after = {0};
  EXPECT_THAT(verdict(), HasSubstr("step 0 (wait): deadlock: rank 0 waits for step 1 (signal)"));
}

TEST_F(Checker, WaitThatBlocksASharedQueue) {
  std::swap(steps(gather)[0], steps(gather)[1]);
  EXPECT_THAT(verdict(), HasSubstr("step 0 (wait): deadlock when lanes share a hardware queue"));
}

TEST_F(Checker, MissingWait) {
  remove(steps(gather), 8);
  EXPECT_EQ(verdict(), "function gather, variant 1, step 8 (gemm): race: rank 0 reads rows 2-3 of "
                       "buffer 4 while step 3 (send) on rank 1 may still be writing them (with "
                       "shards 6,6,6,6)");
}

TEST_F(Checker, WaitThatLeavesOutOnePeer) {
  std::erase(std::get<Wait>(steps(reduce)[14].operation).peers, 2);
  EXPECT_THAT(verdict(), HasSubstr("rank 0 reads rows 34-37 of buffer 6 (the slot of rank 2) while "
                                   "step 10 (send) on rank 2 may still be writing them"));
}

TEST_F(Checker, WaitForALaterSignalOfTheSameLaneCoversAnEarlierOne) {
  std::get<Wait>(steps(gather)[8].operation).flag = 2;
  remove(steps(gather), 11);
  EXPECT_EQ(verdict(), "ok");
}

TEST_F(Checker, SignalOnAnotherLaneThanTheSend) {
  steps(gather)[4].lane = 2;
  EXPECT_THAT(verdict(), HasSubstr("while step 3 (send) on rank 1 may still be writing them"));
  steps(gather)[4].after = {3};
  EXPECT_EQ(verdict(), "ok");
}

TEST_F(Checker, MissingAfter) {
  steps(reduce)[5].after.clear();
  EXPECT_THAT(verdict(), HasSubstr("step 5 (send): race: rank 0 reads rows 2-3 of buffer 5 while "
                                   "step 4 (gemm) on rank 0 may still be writing them"));
}

TEST_F(Checker, SendToAPeerInItsPreviousCall) {
  remove(steps(gather), 1);
  EXPECT_EQ(verdict(),
            "function gather, variant 1, step 2 (send): race between calls: rank 0 writes block 0 "
            "of buffer 4 on rank 1, which may still be in its previous call");
}

TEST_F(Checker, SendThatNobodyWaitsFor) {
  buffers(gather).push_back({buffers(gather)[0].shape, Arena::Shared, 32768});
  steps(gather).push_back({Send{0, 6, {3}}, {0, 0}});
  EXPECT_THAT(verdict(), HasSubstr("step 14 (send): race between calls: rank 0 writes block 0 of "
                                   "buffer 6 on rank 3, which may already be in its next call"));
}

TEST_F(Checker, MissingCollective) {
  remove(steps(gather, serial), 1);
  EXPECT_THAT(verdict({2, 2, 2, 2}),
              HasSubstr("rank 0 reads rows 2-3 of buffer 4 before any step has written them"));
}

TEST_F(Checker, CollectiveOrdersReuseOfTheSharedArena) {
  // Buffer 3 is dead by the first barrier, so peers may then fill the inbox over it.
  buffers(reduce, serial)[0].arena = Arena::Shared;
  buffers(reduce, serial)[0].offsetBytes = buffers(reduce, serial)[3].offsetBytes;
  EXPECT_EQ(verdict({2, 2, 2, 2}), "ok");
}

TEST_F(Checker, SendOverRowsThatTheReceiverStillUses) {
  buffers(reduce)[0].arena = Arena::Shared;
  buffers(reduce)[0].offsetBytes = buffers(reduce)[3].offsetBytes;
  EXPECT_THAT(verdict(),
              HasSubstr("step 5 (send): race: rank 1 writes rows 0-1 of buffer 6 on rank "
                        "0 while step 3 (map) on rank 0 may still be reading those "
                        "bytes as buffer 3"));
}

TEST_F(Checker, KernelOverRowsThatASendStillReads) {
  // The second block of buffer 3 starts inside the first block of buffer 5, which lane 1 sends.
  buffers(reduce)[0].offsetBytes = buffers(reduce)[2].offsetBytes;
  EXPECT_THAT(verdict(), HasSubstr("step 7 (copy): race: rank 0 writes rows 8-11 of buffer 3 while "
                                   "step 5 (send) on rank 0 may still be reading"));
}

TEST_F(Checker, TwoUnorderedWritesToTheSameBytes) {
  const int64_t rowTwo = buffers(gather)[0].offsetBytes + (2 * hidden * byteSize(plan.dtype));
  buffers(gather).push_back({plan.tensors[0].shape, Arena::Shared, rowTwo});
  steps(gather).insert(steps(gather).begin() + 8, {copyOf({0}, {6}), {0, 0}});
  EXPECT_THAT(verdict(),
              HasSubstr("while step 3 (send) on rank 1 may still be writing those bytes"));
}

TEST_F(Checker, OutputOverTheSameStepsInput) {
  buffers(reduce, serial)[2].offsetBytes = buffers(reduce, serial)[1].offsetBytes;
  EXPECT_THAT(verdict({2, 2, 2, 2}),
              HasSubstr("while the same step may still be reading those bytes as buffer 4"));
}

TEST_F(Checker, LiveRowsUnderAnAlias) {
  std::vector<Step> &list = steps(reduce, serial);
  buffers(reduce, serial).push_back(buffers(reduce, serial)[0]);
  list.insert(list.begin() + 1, {copyOf({0}, {7}), {0, 2}});
  EXPECT_THAT(verdict({2, 2, 2, 2}),
              HasSubstr("step 2 (map): rank 0 reads rows 4-5 of buffer 3 after step 1 (copy) "
                        "on rank 0 has overwritten them with buffer 7"));
}

TEST_F(Checker, ShiftedBlock) {
  steps(gather)[10].rows.block = 1;
  EXPECT_THAT(verdict(), HasSubstr("rank 0 reads rows 8-11 of buffer 5 (part 0) before any step"));
}

TEST_F(Checker, RowsProducedTwice) {
  steps(reduce)[15].rows.block = 0;
  EXPECT_THAT(verdict(), HasSubstr("rank 0 writes rows 0-1 of buffer 2 a second time"));
}

TEST_F(Checker, RowsNeverProduced) {
  steps(reduce).pop_back();
  EXPECT_THAT(verdict(), HasSubstr("function reduce, variant 1: rank 0 ends the call without "
                                   "producing rows 2-5 of buffer 2, a result"));
}

TEST_F(Checker, PartNeverProduced) {
  std::vector<Step> &list = steps(gather, serial);
  buffers(gather, serial).push_back(buffers(gather, pipelined)[1]);
  list.push_back({copyOf({5, 0}, {6, 0})});
  list.push_back({copyOf({5, 1}, {6, 1})});
  EXPECT_EQ(verdict({2, 2, 2, 2}), "ok");
  list.push_back({copyOf({6, 2}, {6, 2})});
  EXPECT_THAT(verdict({2, 2, 2, 2}), HasSubstr("of buffer 6 (part 2) before any step has written"));
}

TEST_F(Checker, PartsWrittenFromUnorderedLanes) {
  std::vector<Step> &list = steps(gather, serial);
  buffers(gather, serial).push_back(buffers(gather, pipelined)[1]);
  const int last = static_cast<int>(list.size()) - 1;
  list.push_back({copyOf({5, 0}, {6, 0})});
  list.push_back({copyOf({5, 1}, {6, 1}), {}, 2, {last + 1}});
  EXPECT_EQ(verdict({2, 2, 2, 2}), "ok");
  list.back().after = {last};
  EXPECT_THAT(verdict({2, 2, 2, 2}), HasSubstr("may still be writing another part of them"));
}

TEST_F(Checker, RowsThatHoldOtherTokens) {
  // Validation refuses this too, but the checker does not take its word for the row order.
  buffers(gather)[1].shape.space = RowSpace::Tokens;
  EXPECT_THAT(checkBatch(plan, Shards{6, 6, 6, 6})->message,
              HasSubstr("reads rows 6-7 of buffer 5 (part 0), which do not hold tokens 6-7"));
}

TEST(Samples, AreFullUnevenSmallestGappedAndOnOneRank) {
  EXPECT_THAT(check::sampleShards(4, 9, 64, 32),
              testing::ElementsAre(Shards{16, 16, 16, 16}, Shards{4, 5, 13, 15}, Shards{3, 2, 2, 2},
                                   Shards{19, 0, 18, 0}, Shards{0, 0, 0, 32}));
}

TEST(Samples, StayWithinTheVariant) {
  for (int tp = 1; tp <= 8; ++tp)
    for (int64_t most = 1; most <= 20; ++most)
      for (const int64_t fewest : {int64_t{1}, most}) {
        const int64_t limit = evenShare(most, tp, 0).count;
        for (const Shards &shards : check::sampleShards(tp, fewest, most, limit)) {
          EXPECT_THAT(std::accumulate(shards.begin(), shards.end(), int64_t{0}),
                      testing::AllOf(testing::Ge(fewest), testing::Le(most)));
          EXPECT_THAT(shards, testing::Each(testing::AllOf(testing::Ge(0), testing::Le(limit))));
        }
      }
}

} // namespace
} // namespace tpo::plan::example
