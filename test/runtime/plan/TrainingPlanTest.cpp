// Binding, sizes, JSON and the checker, on a plan with a backward pass.
#include "plan/Binding.h"
#include "plan/check/Checker.h"
#include "plan/json/PlanJson.h"
#include "plan/memory/SummedParts.h"
#include "plan/validate/Validate.h"
#include "runtime/plan/TrainingExample.h"

namespace tpo::plan::training {
namespace {

using Shards = std::vector<int64_t>;
using testing::ElementsAre;
using testing::FieldsAre;
using testing::HasSubstr;

class TrainingPlan : public testing::Test {
protected:
  std::string verdict() {
    validate(plan);
    return checkPlan(plan).value_or(Fault{"ok"}).message;
  }

  void remove(int function, std::string_view kind, int ordinal = 0) {
    std::vector<Step> &steps = variantOf(plan, function).steps;
    steps.erase(steps.begin() + indexOf(function, kind, ordinal));
  }

  int indexOf(int function, std::string_view kind, int ordinal = 0) {
    return static_cast<int>(&stepOf(plan, function, kind, ordinal) -
                            variantOf(plan, function).steps.data());
  }

  Plan plan = makePlan();
};

TEST_F(TrainingPlan, PassesTheChecker) {
  for (const Shards &shards : {Shards{0, 0, 0, 0}, {0, 0, 1, 0}, {64, 0, 0, 0}, {3, 40, 0, 21}})
    EXPECT_EQ(checkBatch(plan, shards).value_or(Fault{"ok"}).message, "ok");
  for (const int tp : {1, 2, 4}) {
    plan = makePlan(tp);
    EXPECT_EQ(verdict(), "ok");
  }
}

TEST_F(TrainingPlan, SurvivesJson) { EXPECT_TRUE(parsePlan(toJson(plan)) == plan); }

TEST_F(TrainingPlan, ListedFrequenciesSurviveJson) {
  const RotaryScaling listed{.kind = RotaryScaling::Kind::Listed, .frequencies = {0.1F, -1e-7F}};
  std::get<Launch>(stepOf(plan, Front, "qk_norm_rope").operation)
      .set(kernels::qkNormRope.sections[0].function.scaling, listed);
  const std::string json = toJson(plan);
  EXPECT_THAT(json, HasSubstr(R"("kind": "listed")"));
  EXPECT_TRUE(parsePlan(json) == plan);
}

TEST_F(TrainingPlan, ALaterWindowFollowsTheFirstInBlockOrder) {
  const Shards shards{41, 3, 0, 6};
  const Function &function = plan.functions[Back];
  Window window;
  WindowCursor cursor = windowsOf(plan, function, shards);
  ASSERT_TRUE(cursor.next(window) && cursor.next(window));
  // The window has 9, 3, 0 and 6 rows, a third of them in block 0.
  const Binding binding(plan, function, function.variants[0], window, 1);
  const int saved =
      std::get<Launch>(stepOf(plan, Back, "copy").operation)[kernels::copy.output].buffer;
  const auto &reduce = std::get<Collective>(stepOf(plan, Back, "collective").operation);
  EXPECT_EQ(binding.firstRow(saved, {1, 0}), 32 + 6 + 6);
  EXPECT_EQ(binding.firstRow(saved, {Rows::allBlocks}), 32);
  EXPECT_EQ(binding.rowCount({Rows::allBlocks}), 18);
  EXPECT_EQ(binding.rowCount({Rows::allBlocks, 2}), 6);
  EXPECT_THAT(binding.transfer({1}, reduce.source, reduce.destination, 1),
              FieldsAre(2, 12, 6, (2 * capacity) + 6));
}

TEST_F(TrainingPlan, SavedBytesFollowTheBatch) {
  // A shard's row has 8 floats, and a token's rows have 65 in all.
  EXPECT_EQ(savedBytes(plan, 64, 16), ((16 * 8) + (64 * 65)) * 4);
  EXPECT_EQ(savedBytes(plan, 1, 0), 12 * bufferAlignmentBytes);
  EXPECT_EQ(savedBytes(plan, 0, 0), 0);
}

TEST_F(TrainingPlan, SumsCopiesAmongTheirHolders) {
  const auto slice = [](int weight, int64_t begin, int64_t count) {
    return FieldsAre(weight, Range{begin, count});
  };
  EXPECT_THAT(summedPartsOn(plan, 3),
              ElementsAre(FieldsAre(2,
                                    ElementsAre(slice(Qkv, 32, 32), slice(Qkv, 64, 32),
                                                slice(QkvBias, 4, 4), slice(QkvBias, 8, 4)),
                                    72),
                          FieldsAre(4,
                                    ElementsAre(slice(Positions, 0, 384), slice(NormWeight, 0, 8),
                                                slice(NormBias, 0, 8), slice(QueryNorm, 0, 4)),
                                    404)));
  EXPECT_THAT(gradientSumBytes(plan), FieldsAre(1792, 3 * 1792));
  EXPECT_THAT(gradientSumBytes(makePlan(1)), FieldsAre(0, 0));
}

TEST_F(TrainingPlan, CheckerFindsAMissingBlockOfAGradient) {
  remove(BackGrad, "weight_grad", 2);
  EXPECT_EQ(verdict(), "function back_grad, variant 0: the gradient of weight 7 takes block 1 of "
                       "shard 0 0 times, but block 0 of shard 0 1 time");
}

TEST_F(TrainingPlan, CheckerFindsABlockAddedTwice) {
  const Step again = stepOf(plan, BackGrad, "weight_grad", 1);
  variantOf(plan, BackGrad).steps.push_back(again);
  EXPECT_THAT(verdict(), HasSubstr("1 time, but block 0 of shard 0 2 times"));
}

TEST_F(TrainingPlan, CheckerFindsAGradientWithoutTheRanksOwnRows) {
  plan = makePlan(2);
  stepOf(plan, BackGrad, "weight_grad", 1).rows.shard = 1;
  stepOf(plan, BackGrad, "weight_grad", 2).rows.shard = 1;
  EXPECT_THAT(verdict(), HasSubstr("shard 1 1 time, but block 0 of shard 0 0 times"));
}

TEST_F(TrainingPlan, CheckerFindsTwoLanesAddingToOneGradient) {
  const Step second = stepOf(plan, FrontGrad, "bias_grad");
  const int ready = indexOf(FrontGrad, "qk_norm_rope_grad", 1);
  stepOf(plan, FrontGrad, "bias_grad").rows.block = 0;
  std::vector<Step> &steps = variantOf(plan, FrontGrad).steps;
  steps.push_back({second.operation, {1}, 2, {ready}});
  EXPECT_THAT(verdict(), HasSubstr("(bias_grad): race: it adds to the gradient of weight 5 while "
                                   "step 5 (bias_grad) may still be adding to it"));
  steps.back().after = {indexOf(FrontGrad, "bias_grad")};
  EXPECT_EQ(verdict(), "ok");
}

TEST_F(TrainingPlan, CheckerFollowsAWideInbox) {
  remove(Back, "collective", 1);
  EXPECT_THAT(verdict(),
              HasSubstr("(reduce_add_norm): rank 0 reads rows 20-30 of buffer 10 (the slot of "
                        "rank 1) before any step has written them"));
  plan = makePlan();
  stepOf(plan, Back, "collective", 2).rows.block = 0;
  EXPECT_THAT(verdict(), HasSubstr("(loss): rank 0 reads rows 20-30 of buffer 9"));
}

TEST_F(TrainingPlan, CheckerWantsSavedTensorsAndTotalsWhole) {
  remove(Front, "copy", 1);
  EXPECT_THAT(verdict(), HasSubstr("without producing rows 20-30 of buffer 3, a result"));
  plan = makePlan();
  remove(Total, "loss_sum");
  EXPECT_THAT(verdict(), HasSubstr("without producing row 0 of buffer 2, a result"));
}

} // namespace
} // namespace tpo::plan::training
