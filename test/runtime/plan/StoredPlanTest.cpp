// The plans in Inputs stand for those that users already have. Never regenerate them.
#include "plan/Limits.h"
#include "plan/Plan.h"
#include "plan/fusion/Fusion.h"
#include "plan/json/PlanJson.h"
#include "runtime/plan/Bounds.h"
#include "support/Error.h"
#include "support/Files.h"

#include <gmock/gmock.h>
#include <regex>
#include <set>

namespace tpo::plan {
namespace {

constexpr const char *version1 = TPO_INPUTS_DIR "/version1.json";
constexpr const char *version2 = TPO_INPUTS_DIR "/version2.json";
constexpr const char *version3 = TPO_INPUTS_DIR "/version3.json";
constexpr const char *version4 = TPO_INPUTS_DIR "/version4.json";

std::multiset<std::string> kindsIn(const Plan &plan) {
  std::multiset<std::string> kinds;
  for (const Function &function : plan.functions)
    for (const Variant &variant : function.variants)
      for (const Step &step : variant.steps)
        kinds.insert(kindName(step.operation));
  return kinds;
}

TEST(StoredPlan, Version1OpensWhole) {
  const Plan plan = loadPlan(version1);
  EXPECT_EQ(std::tie(plan.model, plan.tp, plan.dtype, plan.maxTokens),
            std::tuple("tiny", 2, DType::BF16, 64));
  EXPECT_EQ(plan.weights.size(), 10U);
  EXPECT_EQ(plan.calls.size(), 3U);
  ASSERT_TRUE(plan.reference);
  EXPECT_EQ(plan.reference->nodes.size(), 37U);
  EXPECT_EQ(kindsIn(plan).size(), 57U);
}

TEST(StoredPlan, Version3OpensWithItsBackwardPass) {
  const Plan plan = loadPlan(version3);
  EXPECT_EQ(plan.backwardCalls.size(), 3U);
  EXPECT_EQ(plan.tensorsWith(Tensor::Role::Saved).size(), 13U);
  EXPECT_EQ(plan.weights[4].gradient, Gradient::Summed);
  EXPECT_EQ(plan.weights[4].sources.back(), WeightSource("qkv", 24, 32, true));
}

TEST(StoredPlan, TogetherTheyHaveEveryStepOfVersion3) {
  std::multiset<std::string> kinds = kindsIn(loadPlan(version1));
  kinds.merge(kindsIn(loadPlan(version3)));
  // Of its 22 kinds, the activation and its gradient both become maps.
  EXPECT_EQ(std::set(kinds.begin(), kinds.end()).size(), 21U);
}

TEST(StoredPlan, Version2OpensWithItsGroups) {
  const Plan plan = loadPlan(version2);
  ASSERT_EQ(plan.functions.front().variants.size(), 2U);
  for (const Variant &variant : plan.functions.front().variants) {
    EXPECT_EQ(variant.strategy, strategies::fused);
    EXPECT_TRUE(std::ranges::any_of(fusedGroupsOf(variant), &FusedGroup::hasInKernelWaits));
    EXPECT_TRUE(std::ranges::any_of(fusedGroupsOf(variant), &FusedGroup::announces));
  }
}

TEST(StoredPlan, Version4IsTheSamePlanAsVersion3AndIsWrittenBackUnchanged) {
  EXPECT_TRUE(loadPlan(version4) == loadPlan(version3));
  EXPECT_EQ(toJson(loadPlan(version4)), readTextFile(version4, limits::fileBytes, "plan"));
}

class EditedPlan : public testing::TestWithParam<const char *> {};

TEST_P(EditedPlan, AnyNumberEditedIsRefusedOrStaysInBounds) {
  const std::string json = readTextFile(GetParam(), limits::fileBytes, "plan");
  const std::regex integer(R"([ \[](\d+)[,\]}])");
  int refused = 0;
  int accepted = 0;
  for (std::sregex_iterator match(json.begin(), json.end(), integer), end; match != end; ++match)
    for (const int64_t value : {std::stol(match->str(1)) * 2 + 1, int64_t{INT32_MAX}}) {
      std::string edited = json;
      edited.replace(match->position(1), match->length(1), std::to_string(value));
      try {
        EXPECT_TRUE(staysInBuffers(parsePlan(edited))) << "at byte " << match->position(1);
        ++accepted;
      } catch (const Error &) {
        ++refused;
      }
    }
  EXPECT_GT(accepted, 0);
  EXPECT_GT(refused, 10 * accepted);
}

INSTANTIATE_TEST_SUITE_P(StoredPlan, EditedPlan, testing::Values(version1, version4));

} // namespace
} // namespace tpo::plan
