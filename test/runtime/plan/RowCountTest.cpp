#include "plan/check/Checker.h"
#include "plan/json/PlanJson.h"
#include "runtime/plan/CountedPlan.h"
#include "runtime/plan/Refusal.h"

namespace tpo::plan::counted {
namespace {

using testing::HasSubstr;

class RowCounts : public testing::Test {
protected:
  Function &function() { return plan.functions[0]; }
  Variant &variant() { return function().variants[0]; }
  Step &step(int index) { return variant().steps[index]; }
  Launch &launch(int index) { return std::get<Launch>(step(index).operation); }

  std::string verdict() {
    validate(plan);
    return checkPlan(plan).value_or(Fault{"ok"}).message;
  }

  Plan plan = makePlan();
  const std::string uncounted =
      "it reads rows of buffer 3 that step 0 (reduce_add_norm) writes only up to the row count in "
      "buffer 1; give the two steps the same rows and the same row count";
};

TEST_F(RowCounts, AreWrittenAndRead) {
  EXPECT_THAT(toJson(plan), HasSubstr(R"("row_count": {"buffer": 1, "part": 1})"));
  EXPECT_TRUE(parsePlan(toJson(plan)) == plan);
}

TEST_F(RowCounts, AreOneIntegerForAKernelThatTakesOne) {
  const char *notOne = "'row_count' must be one i32 column of a single row";
  EXPECT_REFUSED(launch(0).rowCount = {0}, notOne);
  EXPECT_REFUSED(launch(0).rowCount = {1}, notOne);
  EXPECT_REFUSED(function().arguments[1].shape.element = DType::F32, notOne);
  EXPECT_REFUSED(function().arguments[1].shape.space = RowSpace::Tokens, notOne);
  EXPECT_REFUSED(launch(0).rowCount = {4}, "buffer 4 does not exist");
  EXPECT_REFUSED(launch(0).rowCount.part = 2, "part 2 does not exist");
  EXPECT_REFUSED((launch(0) = copyOf({0}, {3})).rowCount = count,
                 "step 0 (copy): this kernel takes no 'row_count'; leave it out");
}

TEST_F(RowCounts, AreReads) {
  function().arguments[1].isResult = true;
  plan.tensors[1].role = Tensor::Role::Output;
  EXPECT_THAT(verdict(), HasSubstr("reads row 0 of buffer 1 (part 1) before any step has written"));
}

TEST_F(RowCounts, BindTheStepsThatReadTheirRows) {
  EXPECT_EQ(verdict(), "ok");
  launch(1).rowCount = noBuffer;
  EXPECT_THAT(verdict(), HasSubstr(uncounted));
  launch(1).rowCount = {1, 0};
  EXPECT_THAT(verdict(), HasSubstr(uncounted));
  launch(0).rowCount = noBuffer;
  EXPECT_EQ(verdict(), "ok");
}

TEST_F(RowCounts, StartAtEachStepsFirstRow) {
  variant().steps.push_back(step(1));
  step(1).rows.shard = 0;
  step(2).rows.shard = 1;
  EXPECT_THAT(verdict(), HasSubstr(uncounted));

  step(0).rows.shard = 0;
  variant().steps.insert(variant().steps.begin() + 1, {sumOf({0}, noBuffer, {0}, {3}), {0, 1}});
  launch(3).rowCount = noBuffer;
  step(3).after = {1};
  EXPECT_EQ(verdict(), "ok");
}

TEST_F(RowCounts, KeepTheirRowsFromBeingSent) {
  variant().buffers.push_back({{RowSpace::Inbox, {{width}}}, Arena::Shared});
  plan.sharedBytes = plan.scratchBytes;
  variant().steps.push_back(
      {Collective{CollectiveKind::ReduceScatter, 3, 4}, {0, Rows::receiverShard}});
  EXPECT_THAT(verdict(), HasSubstr("step 2 (collective): " + uncounted));
}

TEST_F(RowCounts, KeepTheirResultsFromLaterCalls) {
  EXPECT_REFUSED((plan.tensors.push_back({"z", Tensor::Role::Output, plan.tensors[2].shape}),
                  plan.calls.push_back({0, {2, 1, 3}, {}})),
                 "call 1 (triple): it reads tensor 2, which call 0 writes only up to a row count; "
                 "do both in one function");
}

} // namespace
} // namespace tpo::plan::counted
