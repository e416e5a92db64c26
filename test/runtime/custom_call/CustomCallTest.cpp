// The C API for custom calls, on the training example with the engine's code as its activation.
#include "plan/validate/Validate.h"
#include "runtime/kernels/Allocations.h"
#include "runtime/plan/Launches.h"
#include "runtime/plan/TrainingExample.h"
#include "runtime/training/Ranks.h"

#include <cmath>

namespace tpo::test {
namespace {

namespace training = plan::training;
using testing::HasSubstr;

constexpr int tp = 2;

plan::Plan makeCallingPlan() {
  using kernels::customCall, kernels::customCallGrad, kernels::map;
  plan::Plan source = training::makePlan(tp);
  for (plan::Function &function : source.functions)
    for (plan::Step &step : function.variants[0].steps)
      if (const plan::Launch *forward = launchOf(map, step.operation);
          forward && !forward->has(map.y[1]))
        step.operation = plan::Launch(customCall)
                             .set(customCall.inputs[0], (*forward)[map.x[0]])
                             .set(customCall.inputs[1], (*forward)[map.x[1]])
                             .set(customCall.outputs[0], (*forward)[map.y[0]])
                             .set(customCall.target, "a name too long to be stored in place")
                             .set(customCall.opaque, "as is this string for the function");
      else if (const plan::Launch *backward = launchOf(map, step.operation))
        step.operation = plan::Launch(customCallGrad)
                             .set(customCallGrad.inputs[0], (*backward)[map.x[1]])
                             .set(customCallGrad.inputs[1], (*backward)[map.x[2]])
                             .set(customCallGrad.outputs[0], (*backward)[map.x[0]])
                             .set(customCallGrad.inputGrads[0], (*backward)[map.y[0]])
                             .set(customCallGrad.inputGrads[1], (*backward)[map.y[1]])
                             .set(customCallGrad.target, "a name too long to be stored in place");
  return source;
}

void fillWithOnes(const tpo_matrix_t *matrix) {
  for (int64_t row = 0; row < matrix->rows; ++row)
    std::fill_n(static_cast<float *>(matrix->data) + (row * matrix->pitch), matrix->columns, 1.F);
}

/// Counts the rows that it is given.
int countRows(void *rows, const tpo_custom_call_t *call) {
  *static_cast<int64_t *>(rows) += call->inputs[0]->rows;
  if (call->outputs)
    std::for_each_n(call->outputs, call->output_count, fillWithOnes);
  else
    std::for_each_n(call->input_gradients, call->input_count, fillWithOnes);
  return 0;
}

/// One rank's memory for a training step.
struct Step {
  static constexpr int64_t tokens = 40;

  Step(const plan::Plan &source, Rank &rank)
      : rank(rank), saved(savedBytes(source, tokens, tokens)) {}

  tpo_status_t forward() {
    return tpo_executable_forward(rank.executable, &batch, &tensors, saved.data(), saved.bytes,
                                  nullptr);
  }
  tpo_status_t backward() {
    const tpo_gradients_t gradients{sizeof(gradients), outputs, inputGrads,
                                    rank.gradientPointers.data()};
    return tpo_executable_backward(rank.executable, &batch, &tensors, &gradients, saved.data(),
                                   saved.bytes, nullptr);
  }

  Rank &rank;
  Arena saved;
  std::vector<int32_t> ids = std::vector<int32_t>(tokens);
  Floats prompt = Floats(tokens * training::hidden);
  Floats promptGrad = prompt;
  Floats totals = Floats(2);
  const void *inputs[3] = {ids.data(), ids.data(), prompt.data()};
  void *outputs[1] = {totals.data()};
  void *inputGrads[1] = {promptGrad.data()};
  tpo_tensors_t tensors = rank.tensors(inputs, outputs);
  tpo_batch_t batch{sizeof(batch), &tokens, 1};
};

class CustomCalls : public testing::Test {
protected:
  void set(const Rank &rank, tpo_custom_fn forward, tpo_custom_fn backward) {
    const tpo_target_t target{sizeof(target), forward, backward, &rows[rank.index]};
    require(tpo_executable_set_target(rank.executable, name.c_str(), &target));
  }

  const std::string name = "a name too long to be stored in place";
  plan::Plan source = makeCallingPlan();
  Ranks ranks{source, randomParameters(source, 1)};
  std::array<int64_t, tp> rows{};
};

TEST_F(CustomCalls, APlanListsItsTargets) {
  tpo_plan_info_t info{sizeof(info)};
  require(tpo_plan_get_info(ranks.plan, &info));
  EXPECT_EQ(info.target_count, 1);
  tpo_target_info_t target{sizeof(target)};
  require(tpo_plan_get_target(ranks.plan, 0, &target));
  EXPECT_EQ(target.name, name);
  EXPECT_EQ(target.needs_backward, 1);
  EXPECT_EQ(tpo_plan_get_target(ranks.plan, 1, &target), TPO_INVALID_ARGUMENT);
  EXPECT_STREQ(tpo_last_error(), "there is no target 1; the plan has 1");

  EXPECT_EQ(tpo_executable_set_target(ranks.members[0].executable, "other", nullptr),
            TPO_INVALID_ARGUMENT);
  EXPECT_EQ(tpo_last_error(), "the plan does not call the target 'other'; it calls '" + name + "'");
}

TEST_F(CustomCalls, AMissingFunctionIsRefusedAndLeavesTheGroupUsable) {
  const auto refusalOf = [&](const std::string &function) {
    return "the plan calls the " + function + " function of the target '" + name +
           "', which is not registered; call tpo_executable_set_target";
  };
  ranks.onEach([&](Rank &rank) {
    Step step(source, rank);
    // Had it begun a launch, rank 0 would now be one ahead.
    if (rank.index == 0) {
      EXPECT_EQ(step.forward(), TPO_INVALID_ARGUMENT);
      EXPECT_EQ(tpo_last_error(), refusalOf("forward"));
    }
    set(rank, countRows, nullptr);
    require(step.forward());
    EXPECT_EQ(step.backward(), TPO_INVALID_ARGUMENT);
    EXPECT_EQ(tpo_last_error(), refusalOf("backward"));
    set(rank, countRows, countRows);
    require(step.backward());
    require(tpo_executable_set_target(rank.executable, name.c_str(), nullptr));
    EXPECT_EQ(step.forward(), TPO_INVALID_ARGUMENT);
  });
}

TEST_F(CustomCalls, ALaunchGivesEachRowOnceAndAllocatesNothing) {
  ranks.onEach([&](Rank &rank) {
    Step step(source, rank);
    set(rank, countRows, countRows);
    const int64_t before = allocationCount();
    require(step.forward());
    require(step.backward());
    EXPECT_EQ(allocationCount(), before);
  });
  EXPECT_THAT(rows, testing::Each(2 * Step::tokens));
}

TEST_F(CustomCalls, AFailureBreaksTheGroupOnEveryRank) {
  const tpo_custom_fn fail = [](void *, const tpo_custom_call_t *) { return 7; };
  ranks.onEach([&](Rank &rank) {
    Step step(source, rank);
    set(rank, rank.index == 1 ? fail : countRows, countRows);
    EXPECT_EQ(step.forward(), TPO_DEVICE_ERROR);
    EXPECT_THAT(tpo_last_error(),
                HasSubstr(rank.index == 1
                              ? "the forward function of the target '" + name + "' returned 7"
                              : "rank 1"));
    EXPECT_TRUE(std::isnan(step.totals[0]));
    EXPECT_NE(tpo_group_get_status(rank.group), TPO_OK);
  });
}

TEST(CustomCallRules, NoVariantHasOneBesideFusedGemms) {
  plan::Plan source = makeCallingPlan();
  std::get<plan::Launch>(training::stepOf(source, training::Back, "gemm", 1).operation)
      .joinsPrevious = true;
  EXPECT_THAT(plan::example::errorOf([&] { validate(source); }),
              HasSubstr("the engine's code could deadlock with the fused GEMMs of its variant; use "
                        "the pipelined strategy"));
}

TEST(CustomCallRules, ItRunsOnTheCallersStream) {
  plan::Plan source = makeCallingPlan();
  training::stepOf(source, training::Back, "custom_call").lane = 2;
  EXPECT_THAT(plan::example::errorOf([&] { validate(source); }),
              HasSubstr("the engine's code runs on lane 0, which is its own stream, not lane 2"));
}

} // namespace
} // namespace tpo::test
