// What `tpo-run --check` makes of a model so deep that rounding passes the fixed tolerance.
#include "harness/Session.h"
#include "property/Compile.h"
#include "support/Error.h"

#include <gtest/gtest.h>

namespace tpo::property {
namespace {

std::string deepMlp(int layers) {
  std::string graph = R"(!h = tensor<?x32xbf16>
      !w = tensor<32x32xbf16>
      func.func @main(%x0: !h) -> !h {
        %scale = tpo.parameter "scale" : tensor<32xbf16>)";
  for (int at = 0; at < layers; ++at)
    graph += concat("\n%up", at, " = tpo.parameter \"up", at, "\" : !w",     //
                    "\n%down", at, " = tpo.parameter \"down", at, "\" : !w", //
                    "\n%n", at, " = tpo.rms_norm %x", at,
                    ", %scale epsilon = 1.0e-5 : !h, tensor<32xbf16>", "\n%u", at,
                    " = tpo.linear %n", at, ", %up", at, " : !h, !w -> !h", //
                    "\n%a", at, " = tpo.activate silu %u", at, " : !h",     //
                    "\n%x", at + 1, " = tpo.linear %a", at, ", %down", at, " : !h, !w -> !h");
  return concat(graph, "\nreturn %x", layers, " : !h\n}");
}

class DeepCheck : public testing::Test {
protected:
  /// The tensor that the check blames once `plant` has changed the first rank's part of it.
  template <typename Plant>
  std::string blamed(size_t tensor, const Plant &plant) {
    std::vector<harness::Output> wrong = results;
    harness::Slice &slice = wrong[tensor].front();
    plant(std::span(slice.bytes), slice.bytes.size() / slice.rows.count);
    const harness::Verdict verdict = session.check(batch, wrong);
    const harness::Suspect *mismatch = verdict.findMismatch(plan->dtype);
    return mismatch ? mismatch->found.worstTensor : "nothing";
  }

  const std::shared_ptr<const plan::Plan> plan =
      std::make_shared<const plan::Plan>(compile({.graph = deepMlp(16),
                                                  .tp = 2,
                                                  .maxTokens = 256,
                                                  .cluster = "h100-sxm",
                                                  .strategy = "serial",
                                                  .isTraining = true}));
  harness::Session session{plan};
  const harness::Batch batch{{256}};
  const std::vector<harness::Output> results = session.run(batch);
};

TEST_F(DeepCheck, PassesARightResultPastTheFixedTolerance) {
  const harness::Verdict verdict = session.check(batch, results);
  EXPECT_GT(verdict.comparison.relativeError, harness::toleranceOf(plan->dtype));
  EXPECT_TRUE(verdict.passes(plan->dtype));
}

TEST_F(DeepCheck, FailsOnOneMisplacedRow) {
  const auto repeatRow = [](std::span<std::byte> bytes, size_t rowBytes) {
    std::ranges::copy(bytes.first(rowBytes), bytes.subspan(rowBytes).begin());
  };
  EXPECT_EQ(blamed(0, repeatRow), harness::resultTensorsOf(*plan).front()->name);
}

TEST_F(DeepCheck, FailsOnEveryGradientThatOneRankLacks) {
  size_t tensor = harness::resultTensorsOf(*plan).size();
  for (const harness::Parameter &parameter : harness::trainedParametersOf(*plan))
    EXPECT_EQ(blamed(tensor++, [](std::span<std::byte> bytes,
                                  size_t) { std::ranges::fill(bytes, std::byte{0}); }),
              plan::gradientName(parameter.name));
}

} // namespace
} // namespace tpo::property
