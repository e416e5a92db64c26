// Binding, sizes, JSON and the checker, on a plan with a backward pass.
#include "plan/Binding.h"
#include "plan/SummedParts.h"
#include "plan/check/Checker.h"
#include "plan/json/PlanJson.h"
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

  template <typename Op>
  void remove(int function, int ordinal = 0) {
    std::vector<Step> &steps = variantOf(plan, function).steps;
    steps.erase(steps.begin() + (&stepOf<Op>(plan, function, ordinal) - steps.data()));
  }

  template <typename Op>
  int indexOf(int function, int ordinal = 0) {
    return static_cast<int>(&stepOf<Op>(plan, function, ordinal) -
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

TEST_F(TrainingPlan, SurvivesJsonAsVersion3Only) {
  std::string json = toJson(plan);
  EXPECT_TRUE(parsePlan(json) == plan);
  const std::string_view version = R"("version": 3)";
  json.replace(json.find(version), version.size(), R"("version": 2)");
  EXPECT_THAT(example::errorOf([&] { parsePlan(json); }),
              HasSubstr("it has format version 2, but uses features of version 3"));
}

TEST(Version, AnyOneNewKeyRaisesIt) {
  const auto stepOf = [](Plan &plan, int index) -> Step & {
    return example::variantOf(plan, example::gather, example::serial).steps[index];
  };
  const std::vector<std::function<void(Plan &)>> edits{
      [](Plan &plan) { plan.isDeterministic = true; },
      [](Plan &plan) { plan.tensors[1].shape.space = RowSpace::Blocks; },
      [](Plan &plan) { plan.functions[0].arguments[0].shape.element = Element::F32; },
      [](Plan &plan) { plan.weights[0].sources.emplace_back(); },
      [](Plan &plan) { plan.reference->nodes[11].scaling.factor = 2; },
      [&](Plan &plan) { stepOf(plan, 2).rows.block = Rows::allBlocks; },
      [&](Plan &plan) { std::get<Combine>(stepOf(plan, 0).operation).norm->isCentered = true; },
      [&](Plan &plan) { std::get<Gemm>(stepOf(plan, 2).operation).transposesWeight = true; },
      [&](Plan &plan) {
        std::get<Heads>(stepOf(plan, 3).operation).sections[0].scaling.factor = 2;
      },
      [&](Plan &plan) { stepOf(plan, 1).operation = Collective{CollectiveKind::AllReduce}; },
      [&](Plan &plan) { stepOf(plan, 1).operation = Embed{}; }};
  for (size_t index = 0; index < edits.size(); ++index) {
    Plan plan = example::makePlan();
    edits[index](plan);
    EXPECT_THAT(toJson(plan).substr(0, 60), HasSubstr(R"("version": 3)")) << "edit " << index;
  }
}

TEST_F(TrainingPlan, ALaterWindowFollowsTheFirstInBlockOrder) {
  const Shards shards{41, 3, 0, 6};
  const Function &function = plan.functions[Back];
  Window window;
  WindowCursor cursor = windowsOf(plan, function, shards);
  ASSERT_TRUE(cursor.next(window) && cursor.next(window));
  // The window has 9, 3, 0 and 6 rows, a third of them in block 0.
  const Binding binding(plan, function, function.variants[0], window, 1);
  const int saved = opOf<Copy>(plan, Back).output.buffer;
  const Collective &reduce = opOf<Collective>(plan, Back);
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
  remove<WeightGrad>(BackGrad, 2);
  EXPECT_EQ(verdict(), "function back_grad, variant 0: the gradient of weight 7 takes block 1 of "
                       "shard 0 0 times, but block 0 of shard 0 1 time");
}

TEST_F(TrainingPlan, CheckerFindsABlockAddedTwice) {
  const Step again = stepOf<WeightGrad>(plan, BackGrad, 1);
  variantOf(plan, BackGrad).steps.push_back(again);
  EXPECT_THAT(verdict(), HasSubstr("1 time, but block 0 of shard 0 2 times"));
}

TEST_F(TrainingPlan, CheckerFindsAGradientWithoutTheRanksOwnRows) {
  plan = makePlan(2);
  stepOf<WeightGrad>(plan, BackGrad, 1).rows.shard = 1;
  stepOf<WeightGrad>(plan, BackGrad, 2).rows.shard = 1;
  EXPECT_THAT(verdict(), HasSubstr("shard 1 1 time, but block 0 of shard 0 0 times"));
}

TEST_F(TrainingPlan, CheckerFindsTwoLanesAddingToOneGradient) {
  const Step second = stepOf<BiasGrad>(plan, FrontGrad);
  const int ready = indexOf<HeadsGrad>(FrontGrad, 1);
  stepOf<BiasGrad>(plan, FrontGrad).rows.block = 0;
  std::vector<Step> &steps = variantOf(plan, FrontGrad).steps;
  steps.push_back({second.operation, {1}, 2, {ready}});
  EXPECT_THAT(verdict(), HasSubstr("(bias_grad): race: it adds to the gradient of weight 5 while "
                                   "step 5 (bias_grad) may still be adding to it"));
  steps.back().after = {indexOf<BiasGrad>(FrontGrad)};
  EXPECT_EQ(verdict(), "ok");
}

TEST_F(TrainingPlan, CheckerFollowsAWideInbox) {
  remove<Collective>(Back, 1);
  EXPECT_THAT(verdict(), HasSubstr("(combine): rank 0 reads rows 20-30 of buffer 10 (the slot of "
                                   "rank 1) before any step has written them"));
  plan = makePlan();
  stepOf<Collective>(plan, Back, 2).rows.block = 0;
  EXPECT_THAT(verdict(), HasSubstr("(loss): rank 0 reads rows 20-30 of buffer 9"));
}

TEST_F(TrainingPlan, CheckerWantsSavedTensorsAndTotalsWhole) {
  remove<Copy>(Front, 1);
  EXPECT_THAT(verdict(), HasSubstr("without producing rows 20-30 of buffer 3, a result"));
  plan = makePlan();
  remove<LossSum>(Total);
  EXPECT_THAT(verdict(), HasSubstr("without producing row 0 of buffer 2, a result"));
}

} // namespace
} // namespace tpo::plan::training
