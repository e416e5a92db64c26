// What the compiler promises to a strategy that it has never seen.
#include "tpo/Conversion/Strategy.h"
#include "harness/Session.h"
#include "plan/json/PlanJson.h"
#include "property/Draw.h"
#include "property/RandomGraph.h"
#include "property/RandomJob.h"

#include <gmock/gmock.h>
#include <rapidcheck/gtest.h>

#include <numeric>
#include <random>

namespace tpo::property {
namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;

/// By default it has no cuts, so that `auto` in other tests stays as it is.
struct Custom final : Strategy {
  explicit Custom(std::string name) : name(std::move(name)) {}

  [[nodiscard]] llvm::StringRef getName() const override { return name; }
  [[nodiscard]] std::vector<Cut> getCuts() const override { return cuts; }
  [[nodiscard]] Route getRoute(const Transfer &transfer) const override { return route(transfer); }

  std::string name;
  std::vector<Cut> cuts;
  std::function<Route(const Transfer &)> route = Route::atOnce;
};

/// Gives the strategy `custom` these routes, and has the job use it.
void useRoutes(Job &job, std::function<Route(const Transfer &)> route, const std::string &cut) {
  static Custom *const registered = [] {
    auto strategy = std::make_unique<Custom>("custom");
    Custom *pointer = strategy.get();
    llvm::cantFail(registerStrategy(std::move(strategy)));
    return pointer;
  }();
  registered->route = std::move(route);
  job.strategy = "auto";
  job.schedules = concat("[#tpo.schedule<custom, up_to = ", job.maxTokens, cut, ">]");
}

Route randomRoute(const Transfer &transfer, int64_t seed) {
  std::seed_seq seeds{seed, static_cast<int64_t>(transfer.kind), int64_t{transfer.block}};
  std::mt19937 random(seeds);
  const auto shuffledFrom = [&](int first) {
    llvm::SmallVector<int> numbers(transfer.tp - first);
    std::iota(numbers.begin(), numbers.end(), first);
    std::ranges::shuffle(numbers, random);
    return numbers;
  };
  Route route;
  if (random() % 4 != 0)
    for (std::vector<Route::Peers> *batches : {&route.sends, &route.waits})
      for (const int peer : shuffledFrom(1)) {
        if (batches->empty() || random() % 2 == 0)
          batches->emplace_back();
        batches->back().push_back(peer);
      }
  if (random() % 2 == 0)
    route.gemmShards = shuffledFrom(0);
  return route;
}

RC_GTEST_PROP(CustomStrategy, AnyLegalRoutesGiveAPlanThatLoadsAndMatchesTheReference, ()) {
  Job job = drawJob(/*largestCapacity=*/100);
  job.graph = withElement(job.graph, "f32");
  const int64_t seed = draw(0, 1 << 20);
  useRoutes(
      job, [seed](const Transfer &transfer) { return randomRoute(transfer, seed); },
      drawFrom<std::string>({"", ", blocks = [2, 1]", ", blocks = [1, 3, 2]"}) +
          (drawOneIn(2) ? ", one_shot" : ""));
  RC_LOG() << "instead: " << job.schedules << " with seed " << seed << "\n";

  const auto plan =
      std::make_shared<const plan::Plan>(plan::parsePlan(plan::toJson(compileOrDiscard(job))));
  harness::Session session(plan, {.deadlineMillis = 20000});
  const harness::Batch batch = drawBatch(*plan);
  RC_ASSERT(session.check(batch, session.run(batch)).passes(plan->dtype));
}

Job oneLinear() {
  return {.graph = R"(func.func @main(%x: tensor<?x6xf32>) -> tensor<?x6xf32> {
            %w = tpo.parameter "w" : tensor<6x6xf32>
            %y = tpo.linear %x, %w : tensor<?x6xf32>, tensor<6x6xf32> -> tensor<?x6xf32>
            return %y : tensor<?x6xf32>
          })",
          .tp = 3,
          .maxTokens = 12,
          .cluster = "h100-sxm"};
}

TEST(CustomStrategy, BadRoutesAreRefused) {
  const std::vector<std::pair<Route, std::string>> cases{
      {{.sends = {{1}}, .waits = {{1, 2}}}, "its sends name [1]; name each of [1, 2] once"},
      {{.sends = {{1, 2}}, .waits = {{2}, {2}}}, "its waits name [2, 2]; name each of [1, 2] once"},
      {{.waits = {{1, 2}}}, "its sends name []; name each of [1, 2] once"},
      {{.sends = {{1, 2}, {}}, .waits = {{1, 2}}}, "one of its sends names no peer; leave it out"},
      {{.gemmShards = {1, 2, 3}}, "its gemmShards name [1, 2, 3]; name each of [0, 1, 2] once"}};
  for (const auto &[bad, flaw] : cases) {
    Job job = oneLinear();
    useRoutes(
        job,
        [bad](const Transfer &transfer) {
          return transfer.kind == Transfer::Kind::Scatter && transfer.block == 1 ? bad : Route();
        },
        ", blocks = [1, 1]");
    EXPECT_THAT(
        [&] { compile(job); },
        ThrowsMessage<Error>(HasSubstr(
            "strategy 'custom' has a bad route for block 1 of 2 in a scatter at tp=3: " + flaw)));
  }
}

TEST(CustomStrategy, ItsNameIsKeptAndMustBeWellFormed) {
  Job job = oneLinear();
  useRoutes(job, Route::atOnce, "");
  plan::Plan plan = compile(job);
  EXPECT_TRUE(plan::parsePlan(plan::toJson(plan)) == plan);
  plan.functions.front().variants.front().strategy = "Two words";
  EXPECT_THAT([&] { plan::parsePlan(plan::toJson(plan)); },
              ThrowsMessage<Error>(HasSubstr(
                  concat("its strategy has a malformed name; ", plan::strategyNameRule))));
}

TEST(CustomStrategy, OneThatIsAskedForAndHasNoCutIsNamed) {
  Job job = oneLinear();
  useRoutes(job, Route::atOnce, "");
  job.strategy = "custom";
  job.schedules.clear();
  std::string remarks;
  EXPECT_EQ(compile(job, &remarks).functions.front().variants.front().strategy, "serial");
  EXPECT_THAT(remarks, HasSubstr("custom has no cut for this region and range; leaves "));
}

TEST(StrategyRegistry, RefusesWhatItCannotUse) {
  const auto refusalOf = [](const Custom &strategy) {
    return toString(registerStrategy(std::make_unique<Custom>(strategy)));
  };
  EXPECT_EQ(refusalOf(Custom("fused")),
            "cannot register strategy 'fused': its name is taken; use another");
  for (const std::string name : {"", "auto", "Ring", "2d", "two-step"})
    EXPECT_EQ(refusalOf(Custom(name)),
              concat("cannot register strategy '", name, "': its name is malformed; ",
                     plan::strategyNameRule));

  Custom strategy("ring");
  strategy.cuts = {{.blocks = {1, 0}}};
  EXPECT_THAT(refusalOf(strategy), HasSubstr("it has the cut [1, 0]; use 1 to 256 blocks"));
  EXPECT_EQ(findStrategy("ring"), nullptr);
}

} // namespace
} // namespace tpo::property
