#include "plan/fusion/Fusion.h"

#include "plan/check/Checker.h"
#include "plan/json/PlanJson.h"
#include "plan/validate/Validate.h"
#include "runtime/plan/Example.h"

namespace tpo::plan::example {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

constexpr int waitLane = 2;

/// The example with its pipelined variants fused.
///
///   gather   0-7 as before, 8-9 and 10-11 (wait on lane 2, gemm), 12-13 heads
///   reduce   0-1 as before, 2-3 and 4-5 (copy, activate), 6-8 and 9-11 (gemm, send, signal),
///            12-15 as before
class Fusion : public testing::Test {
protected:
  Fusion() { reset(); }

  void reset() {
    plan = makePlan();
    reorder(gather, {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 11, 12, 10, 13});
    for (const int wait : {8, 10}) {
      steps(gather)[wait].lane = waitLane;
      steps(gather)[wait + 1].after = {wait};
    }
    gemm(gather, 9).spareSms = leastSpareSms;
    gemm(gather, 11).joinsPrevious = true;

    reorder(reduce, {0, 1, 2, 3, 7, 8, 4, 5, 6, 9, 10, 11, 12, 13, 14, 15});
    gemm(reduce, 9).joinsPrevious = true;
    variant(gather).strategy = variant(reduce).strategy = strategies::fused;
  }

  /// Makes `gather` one block: 0-4 as before, 5 the local gemm, 6-11 (wait, gemm) for each peer,
  /// 12 heads.
  void gatherByShard() {
    reorder(gather, {0, 1, 2, 3, 4, 9, 12});
    variant(gather).blocks = {1};
    std::vector<Step> &list = steps(gather);
    list[5].rows.shard = 0;
    list[5].after.clear();
    Launch member = gemm(gather, 5);
    member.joinsPrevious = true;
    member.spareSms = 0;
    for (int peer = 1; peer < plan.tp; ++peer) {
      const int wait = static_cast<int>(list.size()) - 1;
      list.insert(list.end() - 1,
                  {{Wait{1, {peer}}, {}, waitLane}, {member, {0, peer}, computeLane, {wait}}});
    }
  }

  /// Keeps only these steps, in this order.
  void reorder(int function, const std::vector<int> &order) {
    std::vector<Step> listed;
    for (const int index : order) {
      Step &step = listed.emplace_back(steps(function)[index]);
      for (int &earlier : step.after)
        earlier = static_cast<int>(std::ranges::find(order, earlier) - order.begin());
    }
    steps(function) = listed;
  }

  Variant &variant(int function) { return variantOf(plan, function, pipelined); }
  std::vector<Step> &steps(int function) { return variant(function).steps; }
  Launch &gemm(int function, int step) { return std::get<Launch>(steps(function)[step].operation); }

  void unfuse(int function) {
    for (Step &step : steps(function))
      if (isGemm(step.operation))
        step.operation = launchOf(gemmOf(step.operation));
  }

  std::string refusal() const {
    return errorOf([&] { validate(plan); });
  }

  /// What the checker says about a plan that validation has nothing against.
  std::string verdict() const {
    validate(plan);
    return checkPlan(plan).value_or(Fault{"ok"}).message;
  }

  Plan plan;
};

auto isGroup(const testing::Matcher<std::vector<int>> &steps, bool hasInKernelWaits,
             bool announces) {
  return testing::FieldsAre(steps, testing::Each(FusedGroup::noActivation), false, hasInKernelWaits,
                            announces);
}

TEST_F(Fusion, FindsGroups) {
  EXPECT_THAT(fusedGroupsOf(variantOf(plan, gather, serial)), testing::IsEmpty());
  EXPECT_THAT(fusedGroupsOf(variant(gather)),
              ElementsAre(isGroup(ElementsAre(9, 11), true, false)));
  EXPECT_THAT(fusedGroupsOf(variant(reduce)), ElementsAre(isGroup(ElementsAre(6, 9), false, true)));
}

TEST_F(Fusion, EdgesIntoTheFirstMemberAndOutOfTheLastAreOrdinary) {
  const Launch first = launchOf(Gemm{});
  const Launch member = joined({});
  const Variant twoGroups{.steps = {{Wait{}, {}, waitLane},
                                    {first, {}, computeLane, {0}},
                                    {member},
                                    {Send{}, {}, 1, {2}},
                                    {first},
                                    {member},
                                    {member}}};
  EXPECT_THAT(fusedGroupsOf(twoGroups), ElementsAre(isGroup(ElementsAre(1, 2), false, false),
                                                    isGroup(ElementsAre(4, 5, 6), false, false)));
}

TEST_F(Fusion, AcceptsBlocksAndShardsInAnyOrder) {
  EXPECT_EQ(verdict(), "ok");
  reorder(gather, {0, 1, 2, 3, 4, 5, 6, 7, 10, 11, 8, 9, 12, 13});
  std::swap(gemm(gather, 9), gemm(gather, 11));
  EXPECT_EQ(verdict(), "ok");

  reset();
  gatherByShard();
  EXPECT_EQ(verdict(), "ok");
  reorder(gather, {0, 1, 2, 3, 4, 5, 10, 11, 6, 7, 8, 9, 12});
  EXPECT_EQ(verdict(), "ok");
}

TEST_F(Fusion, SurvivesJson) { EXPECT_TRUE(parsePlan(toJson(plan)) == plan); }

TEST_F(Fusion, OnlyAGemmJoins) {
  std::get<Launch>(steps(gather)[12].operation).joinsPrevious = true;
  EXPECT_THAT(refusal(), HasSubstr("step 12 (qk_norm_rope): only a GEMM"));
}

TEST_F(Fusion, NothingToJoin) {
  steps(gather) = {steps(gather)[1], steps(gather)[11]};
  steps(gather)[1].after.clear();
  EXPECT_THAT(refusal(), HasSubstr("step 1 (gemm): it has no previous step to join"));
}

TEST_F(Fusion, AnotherStepBetweenMembers) {
  reorder(gather, {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 12, 10, 11, 13});
  EXPECT_EQ(refusal(),
            "function gather, variant 1, step 12 (gemm): it joins step 10, which is not a GEMM");
}

TEST_F(Fusion, MembersThatDifferMakeAMultiGemmKernel) {
  const std::function<void(Gemm &)> edits[] = {
      [](Gemm &member) { member.input = {3}; }, [](Gemm &member) { member.weight = 2; },
      [](Gemm &member) { member.bias = 1; }, [](Gemm &member) { member.output = {5, 0}; }};
  for (const auto &edit : edits) {
    reset();
    plan.functions[reduce].weights.push_back(plan.functions[reduce].weights.front());
    Gemm member = gemmOf(gemm(reduce, 9));
    edit(member);
    gemm(reduce, 9) = joined(member);
    EXPECT_TRUE(hasMultiGemm(variant(reduce)));
  }
}

TEST_F(Fusion, TooManyMembers) {
  variant(gather).blocks.assign(Gemm::maxGroupSize + 1, 1);
  steps(gather).resize(12);
  const auto addMember = [&](int block) { steps(gather).push_back({gemm(gather, 11), {block}}); };
  for (int block = 2; block < Gemm::maxGroupSize; ++block)
    addMember(block);
  EXPECT_NO_THROW(validate(plan));
  addMember(Gemm::maxGroupSize);
  EXPECT_THAT(refusal(), HasSubstr("its fused group has 17 members, over the limit of 16"));
}

TEST_F(Fusion, BlocksThatAreNotOneRun) {
  variant(gather).blocks = {1, 1, 1};
  steps(gather)[11].rows = {2};
  EXPECT_THAT(refusal(), HasSubstr("the blocks of its fused group are not consecutive"));
  steps(gather)[11].rows = {0};
  EXPECT_THAT(refusal(), HasSubstr("step 9 (gemm): its fused group repeats rows in step 11"));
  steps(gather)[11].rows = {1, 0};
  EXPECT_THAT(refusal(), HasSubstr("shards of one block; step 11 breaks the pattern"));
}

TEST_F(Fusion, ShardsThatAreNotOneBlock) {
  gatherByShard();
  variant(gather).blocks = {1, 1};
  for (const Rows rows : {Rows{1, 3}, Rows{0, Rows::allShards}}) {
    steps(gather)[11].rows = rows;
    EXPECT_THAT(refusal(), HasSubstr("step 11 breaks the pattern"));
  }
  steps(gather)[11].rows = {0, 1};
  EXPECT_THAT(refusal(), HasSubstr("its fused group repeats rows in step 11"));
  gemm(gather, 11).joinsPrevious = false;
  EXPECT_THAT(refusal(), HasSubstr("its fused group covers 3 of the block's 4 shards"));
}

TEST_F(Fusion, TokenOrderNeedsOneBlock) {
  for (const int local : {0, 1}) {
    reset();
    gatherByShard();
    variant(gather).buffers[local].shape.space = RowSpace::Tokens;
    EXPECT_EQ(verdict(), "ok");
    variant(gather).blocks = {1, 1};
    EXPECT_THAT(refusal(),
                HasSubstr(concat("fused group do not lie back to back in buffer ", 4 + local)));
  }
}

TEST_F(Fusion, OnlyTheFirstMemberHasSeveralEdges) {
  steps(gather)[9].after.push_back(7);
  EXPECT_EQ(verdict(), "ok");
  steps(gather)[11].after.push_back(7);
  EXPECT_THAT(refusal(), HasSubstr("step 11 (gemm): it comes after 2 steps"));
}

TEST_F(Fusion, InKernelWaitsAndAnnouncements) {
  steps(gather)[10].after = {9};
  EXPECT_THAT(refusal(), HasSubstr("its fused group has both in-kernel waits and announcements"));
}

TEST_F(Fusion, MisplacedSpareSms) {
  gemm(gather, 11).spareSms = 2;
  EXPECT_THAT(refusal(), HasSubstr("step 11 (gemm): only the first member of a fused group has"));
  unfuse(gather);
  gemm(gather, 9).spareSms = 2;
  EXPECT_THAT(refusal(), HasSubstr("step 9 (gemm): only the first member of a fused group has"));
  for (const int sms : {-1, 65}) {
    reset();
    gemm(gather, 9).spareSms = sms;
    EXPECT_THAT(refusal(), HasSubstr("step 9 (gemm): spare_sms"));
  }
}

TEST_F(Fusion, MissingInKernelWait) {
  steps(gather)[11].after.clear();
  EXPECT_THAT(verdict(), HasSubstr("step 11 (gemm): race: rank 0 reads"));
}

TEST_F(Fusion, AnInKernelWaitHoldsAllLaterMembers) {
  gatherByShard();
  std::get<Wait>(steps(gather)[8].operation).peers = {2, 3};
  steps(gather)[11].after.clear();
  EXPECT_EQ(verdict(), "ok");
}

TEST_F(Fusion, AnAnnouncementCoversEarlierMembersOnly) {
  steps(reduce)[10].after = {6};
  EXPECT_THAT(verdict(), HasSubstr("while step 9 (gemm) on rank 0 may still be writing them"));
  reset();
  reorder(reduce, {0, 1, 2, 3, 4, 5, 6, 9, 7, 8, 10, 11, 12, 13, 14, 15});
  steps(reduce)[8].after = {7};
  EXPECT_EQ(verdict(), "ok");
}

TEST_F(Fusion, OutputOnAnEarlierMembersInput) {
  // The output ends where block 0 of the input does, so only block 1's output lands on an input.
  const std::vector<int64_t> shards{6, 6, 6, 6};
  Buffer &input = variant(reduce).buffers[1];
  Buffer &output = variant(reduce).buffers[2];
  const auto bytesOf = [&](const Buffer &buffer, int64_t rows) {
    return rows * buffer.shape.columnsOn(0, plan.tp) * byteSize(plan.dtype);
  };
  output.offsetBytes = plan.scratchBytes;
  input.offsetBytes = output.offsetBytes + bytesOf(output, 24) - bytesOf(input, 8);
  plan.scratchBytes *= 2;
  validate(plan);
  EXPECT_THAT(checkBatch(plan, shards).value_or(Fault{"ok"}).message,
              testing::ContainsRegex("step 9 .gemm.: race: .* while step 6 .gemm. on rank 0 may "
                                     "still be reading those bytes as buffer 4"));
  unfuse(reduce);
  EXPECT_EQ(checkBatch(plan, shards).value_or(Fault{"ok"}).message, "ok");
}

TEST_F(Fusion, InKernelWaitThatDependsOnTheKernelsEnd) {
  reorder(gather, {0, 1, 2, 3, 4, 5, 6, 8, 9, 10, 11, 7, 12, 13});
  steps(gather)[11].after = {10};
  EXPECT_THAT(verdict(), HasSubstr("step 9 (wait): deadlock: rank 0 waits for step 11 (signal)"));
}

TEST_F(Fusion, OnlyWhatFollowsTheKernelBlocksASharedQueue) {
  reorder(gather, {0, 1, 2, 3, 4, 5, 8, 9, 6, 7, 10, 11, 12, 13});
  EXPECT_EQ(verdict(), "ok");
  // The signal now stands behind the heads, which stand behind the kernel that spins for it.
  reorder(gather, {0, 1, 2, 3, 4, 5, 6, 7, 10, 11, 12, 8, 9, 13});
  EXPECT_THAT(verdict(), HasSubstr("deadlock when lanes share a hardware queue"));
}

TEST_F(Fusion, SpinningKernelStarvesACopy) {
  for (const int sms : {0, 1}) {
    gemm(gather, 9).spareSms = sms;
    EXPECT_EQ(verdict(), concat("function gather, variant 1, step 9 (gemm): deadlock: its fused "
                                "kernel can spin while step 6 (send) needs SMs, so spare_sms must "
                                "be at least 2, not ",
                                sms));
  }
}

TEST_F(Fusion, SpinningKernelStarvesANorm) {
  steps(gather)[5].lane = waitLane;
  reorder(gather, {0, 1, 2, 3, 4, 8, 9, 5, 6, 7, 10, 11, 12, 13});
  EXPECT_EQ(verdict(), "ok");
  gemm(gather, 6).spareSms = 0;
  steps(gather)[11].after = {7};
  EXPECT_THAT(verdict(), HasSubstr("can spin while step 7 (reduce_add_norm) needs SMs"));
}

TEST_F(Fusion, WorkThatEndsBeforeTheLaunchNeedsNoSpareSms) {
  gemm(gather, 9).spareSms = 0;
  steps(gather)[9].after.push_back(7);
  EXPECT_EQ(verdict(), "ok");
}

} // namespace
} // namespace tpo::plan::example
