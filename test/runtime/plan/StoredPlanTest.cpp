// The plans in Inputs stand for those that users already have. Never regenerate them.
#include "plan/Binding.h"
#include "plan/Files.h"
#include "plan/Fusion.h"
#include "plan/Limits.h"
#include "plan/Names.h"
#include "plan/Operands.h"
#include "plan/PlanJson.h"
#include "runtime/plan/Example.h"

#include <regex>
#include <set>

namespace tpo::plan {
namespace {

constexpr const char *version1 = TPO_INPUTS_DIR "/version1.json";
constexpr const char *version2 = TPO_INPUTS_DIR "/version2.json";

TEST(StoredPlan, Version1OpensWhole) {
  const Plan plan = loadPlan(version1);
  EXPECT_EQ(std::tie(plan.model, plan.tp, plan.dtype, plan.maxTokens),
            std::tuple("tiny", 2, DType::BF16, 64));
  EXPECT_EQ(plan.weights.size(), 10U);
  EXPECT_EQ(plan.calls.size(), 3U);
  ASSERT_TRUE(plan.reference);
  EXPECT_EQ(plan.reference->nodes.size(), 37U);

  std::multiset<std::string> kinds;
  for (const Function &function : plan.functions)
    for (const Variant &variant : function.variants)
      for (const Step &step : variant.steps)
        kinds.insert(kindName(step.operation));
  EXPECT_EQ(kinds.size(), 57U);
  EXPECT_THAT(kinds, testing::IsSupersetOf(operationNames));
}

TEST(StoredPlan, Version2OpensWithItsGroups) {
  const Plan plan = loadPlan(version2);
  ASSERT_EQ(plan.functions.front().variants.size(), 2U);
  for (const Variant &variant : plan.functions.front().variants) {
    EXPECT_EQ(variant.strategy, Strategy::Fused);
    EXPECT_TRUE(std::ranges::any_of(fusedGroupsOf(variant), &FusedGroup::hasGates));
    EXPECT_TRUE(std::ranges::any_of(fusedGroupsOf(variant), &FusedGroup::announces));
  }
}

TEST(StoredPlan, IsWrittenBackUnchanged) {
  for (const char *path : {version1, version2})
    EXPECT_EQ(toJson(loadPlan(path)), readTextFile(path, limits::fileBytes, "plan"));
}

bool staysInBuffers(const Binding &binding, const Step &step) {
  const Plan &plan = binding.plan;
  const auto fits = [&](int buffer, int64_t firstRow, int64_t rows) {
    const int64_t endBytes = (firstRow + rows) * binding.pitchOf(buffer) * byteSize(plan.dtype);
    if (binding.isArgument(buffer))
      return firstRow + rows <= plan.maxTokens;
    const Buffer &local = binding.localBuffer(buffer);
    return local.offsetBytes + endBytes <=
           (local.arena == Arena::Shared ? plan.sharedBytes : plan.scratchBytes);
  };
  bool stays = true;
  const Operands operands = operandsOf(step.operation);
  for (const std::vector<View> &views : {operands.reads, operands.writes})
    for (const View view : views)
      binding.forEachPiece(step.rows, [&](const Piece &piece) {
        stays &= fits(view.buffer, binding.rowOf(view.buffer, piece), piece.tokens.count);
      });
  if (const auto *send = std::get_if<Send>(&step.operation))
    for (const int peer : send->peers) {
      const Transfer copy = binding.transfer(step.rows, send->source, send->destination, peer);
      stays &= fits(send->source, copy.sourceRow, copy.rows) &&
               fits(send->destination, copy.destinationRow, copy.rows);
    }
  return stays;
}

bool fullBatchStaysInBuffers(const Plan &plan) {
  const std::vector<int64_t> shards = evenShards(plan.maxTokens, plan.tp);
  bool stays = true;
  for (const Function &function : plan.functions) {
    Window window;
    windowsOf(plan, function, shards).next(window);
    const Variant &variant = function.variants[function.variantIndexFor(window.tokens.count)];
    for (int rank = 0; rank < plan.tp; ++rank)
      for (const Step &step : variant.steps)
        stays &= staysInBuffers({plan, function, variant, window, rank}, step);
  }
  return stays;
}

TEST(StoredPlan, AnyNumberEditedIsRefusedOrStaysInBounds) {
  const std::string json = readTextFile(version1, limits::fileBytes, "plan");
  const std::regex integer(R"([ \[](\d+)[,\]}])");
  int refused = 0;
  int accepted = 0;
  for (std::sregex_iterator match(json.begin(), json.end(), integer), end; match != end; ++match)
    for (const int64_t value : {std::stol(match->str(1)) * 2 + 1, int64_t{INT32_MAX}}) {
      std::string edited = json;
      edited.replace(match->position(1), match->length(1), std::to_string(value));
      try {
        EXPECT_TRUE(fullBatchStaysInBuffers(parsePlan(edited))) << "at byte " << match->position(1);
        ++accepted;
      } catch (const Error &) {
        ++refused;
      }
    }
  EXPECT_GT(accepted, 0);
  EXPECT_GT(refused, 10 * accepted);
}

} // namespace
} // namespace tpo::plan
