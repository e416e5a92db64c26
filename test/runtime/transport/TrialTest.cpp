// A new executable tries its plan's schedules against the serial one.
#include "executor/trial/Excerpt.h"
#include "plan/json/PlanJson.h"
#include "plan/serial/SerialPlan.h"
#include "plan/validate/Validate.h"
#include "runtime/transport/Faulty.h"
#include "runtime/transport/TransportTest.h"

namespace tpo::test {
namespace {

using runtime::TrialPoint;
using runtime::TrialVerdict;
using testing::HasSubstr;

/// As if `auto` had chosen the strategy.
plan::Plan chosenPlan(const std::string &strategy) {
  plan::Plan plan = planFor(strategy, 2);
  plan.isStrategyForced = false;
  return plan;
}

tpo_executable_info_t infoOf(const Model &model) {
  tpo_executable_info_t info{sizeof(info)};
  harness::require(tpo_executable_get_info(model.executable, &info));
  return info;
}

/// Rank 1's flaw.
class Trials : public TransportTest<Flaw> {
protected:
  /// Each rank is a new process, which knows of earlier ones only through the disk.
  void onRanks(Flaw flaw, const plan::Plan &plan, const std::function<void(Model &)> &body) const {
    const Exchange exchange(plan.tp);
    runProcesses(exchange.size, [&](int rank) {
      setenv("TPO_CACHE_DIR", cache.path.c_str(), 1);
      const Flaw own = rank == 1 ? flaw : Flaw::None;
      Member member(exchange, rank, link, [](auto &options) { options.trial = TPO_TRIAL_ON; });
      Faulty::spoil(member, own);
      Model model(member, plan);
      body(model);
      model.expectToRun({{{50, 11}}});
    });
  }

  const TemporaryFolder cache;
  const Flaw flaw = std::get<Flaw>(GetParam());
};

class WrongResults : public Trials {};

TEST_P(WrongResults, AreCaughtAndTheSerialScheduleRuns) {
  for (const char *strategy : {"brief", "brief_training", "brief_flow"}) {
    // Even where the user has named the strategy.
    onRanks(flaw, planFor(strategy, 2), [](Model &model) {
      EXPECT_THAT(
          infoOf(model).trial_report,
          testing::StartsWith("1-64 tokens: serial, since the plan's schedule gives other"));
      EXPECT_THAT(infoOf(model).warning, HasSubstr("so only the serial one will run"));
    });
  }
}

INSTANTIATE_TEST_SUITE_P(Links, WrongResults,
                         testing::Combine(testing::Values(Link::SharedMemory, Link::CudaIpc),
                                          testing::Values(Flaw::EarlyFlag, Flaw::DroppedRow)),
                         nameOfCase);

class Times : public Trials {};

TEST_P(Times, DecideOnceForTheMachine) {
  const bool fallsBack = flaw == Flaw::SlowSends;
  const auto expectVerdict = [&](Model &model) {
    EXPECT_THAT(infoOf(model).trial_report,
                testing::StartsWith(fallsBack
                                        ? "1-64 tokens: serial, since the plan's schedule takes"
                                        : "1-64 tokens: as planned, in "));
    EXPECT_EQ(std::string_view(infoOf(model).warning).empty(), !fallsBack);
    int sends = 0;
    model.member.group->group->stepObserver = [&](const auto &, const plan::Step &step, bool) {
      sends += plan::isAnyOf<plan::Send>(step.operation) ? 1 : 0;
    };
    model.expectToRun({{{64}}});
    model.member.group->group->stepObserver = nullptr;
    model.tensors.zeroGradients();
    EXPECT_EQ(sends == 0, fallsBack);
  };
  onRanks(flaw, chosenPlan("brief"), expectVerdict);
  onRanks(fallsBack ? Flaw::SlowCollectives : Flaw::SlowSends, chosenPlan("brief"), expectVerdict);
}

INSTANTIATE_TEST_SUITE_P(Links, Times,
                         testing::Combine(testing::Values(Link::SharedMemory),
                                          testing::Values(Flaw::SlowSends, Flaw::SlowCollectives)),
                         nameOfCase);

using Healthy = TransportTest<>;

TEST_P(Healthy, LinksKeepTheStrategyThatWasAskedFor) {
  const TemporaryFolder cache;
  const bool isGpu = deviceOf(link) == TPO_DEVICE_CUDA;
  const Exchange exchange(2);
  runProcesses(exchange.size, [&](int rank) {
    setenv("TPO_CACHE_DIR", cache.path.c_str(), 1);
    Member member(exchange, rank, link,
                  [&](auto &options) { options.trial = isGpu ? TPO_TRIAL_AUTO : TPO_TRIAL_ON; });
    Model training(member, planFor("brief_flow", exchange.size));
    Model model(member, planFor(isGpu ? "direct" : "brief", exchange.size));
    for (Model *each : {&training, &model}) {
      EXPECT_THAT(infoOf(*each).trial_report,
                  testing::EndsWith("tokens: as planned, with the results of serial; not timed"));
      EXPECT_STREQ(infoOf(*each).warning, "");
      each->expectToRun({{{20, 12}}});
    }
    // Three launches of the engine's have come before it.
    EXPECT_EQ(model.launch({{20 + rank}}), TPO_MISMATCH);
    EXPECT_THAT(tpo_last_error(), HasSubstr("launch 4, before step 0: "));
  });
}

INSTANTIATE_TEST_SUITE_P(Links, Healthy, testing::Combine(everyLink), nameOfCase);

/// Runs `body` on a model that has had its trial, and counts each program's sends at full size.
void afterTrial(const plan::Plan &plan,
                const std::function<void(Model &, std::map<std::string, int> &)> &body) {
  const TemporaryFolder cache;
  const Exchange exchange(plan.tp);
  runProcesses(exchange.size, [&](int rank) {
    setenv("TPO_CACHE_DIR", cache.path.c_str(), 1);
    Member member(exchange, rank, Link::SharedMemory,
                  [](auto &options) { options.trial = TPO_TRIAL_ON; });
    std::map<std::string, int> sends;
    member.group->group->stepObserver = [&](const plan::Binding &binding, const plan::Step &step,
                                            bool) {
      if (plan::isAnyOf<plan::Send>(step.operation) &&
          binding.window.tokens.count == plan.maxTokens)
        ++sends[binding.plan.isFlowing ? "flow" : "regions"];
    };
    Model model(member, plan);
    body(model, sends);
  });
}

TEST(Trial, CoversTheRegionsThatAnEnginesAttentionWouldRun) {
  afterTrial(planFor("deep_flow", 2), [](Model &model, std::map<std::string, int> &sends) {
    EXPECT_GT(sends["flow"], 0);
    EXPECT_GT(sends["regions"], 0);
    const tpo_attention_fn attention = [](void *, const tpo_attention_call_t *) { return 0; };
    harness::require(tpo_executable_set_attention(model.executable, attention, nullptr));
    EXPECT_STREQ(infoOf(model).trial_report,
                 "1-32 tokens: as planned, with the results of serial; not timed");
  });
}

TEST(Trial, AnExcerptStandsForADeepModel) {
  const plan::Plan whole = planFor("deep_training", 2);
  const plan::Plan excerpt = runtime::excerptOf(whole).value();
  EXPECT_TRUE(excerpt.functions == whole.functions);
  EXPECT_LT(2 * plan::savedBytes(excerpt, 32, 16), plan::savedBytes(whole, 32, 16));
  EXPECT_LT(2 * excerpt.flows.at(0).backwardCalls.size(), whole.flows.at(0).backwardCalls.size());
  EXPECT_FALSE(runtime::excerptOf(planFor("brief_training", 2)));
  // The flow and the serial schedule still compute the same.
  afterTrial(whole, [](Model &model, std::map<std::string, int> &sends) {
    EXPECT_GT(sends["flow"], 0);
    EXPECT_STREQ(infoOf(model).trial_report,
                 "1-32 tokens: as planned, with the results of serial; not timed");
  });
}

TEST(Trial, ADeterministicPlanIsNotTimedAndALostVerdictIsWarnedOf) {
  const Exchange exchange(2);
  runProcesses(exchange.size, [&](int rank) {
    setenv("TPO_CACHE_DIR", "/dev/null/absent", 1);
    Member member(exchange, rank, Link::SharedMemory,
                  [](auto &options) { options.trial = TPO_TRIAL_ON; });
    const Flaw flaw = Flaw::SlowCollectives;
    Faulty::spoil(member, flaw);
    plan::Plan plan = chosenPlan("brief");
    EXPECT_EQ(std::string_view(infoOf(Model(member, plan)).warning)
                  .starts_with("a trial's verdict cannot be kept in '/dev/null/"),
              rank == 0);
    plan.isDeterministic = true;
    EXPECT_THAT(infoOf(Model(member, plan)).trial_report, testing::EndsWith("not timed"));
  });
}

TEST(Trial, RanksThatTryOtherPlansAreToldSo) {
  const Exchange exchange(2);
  runProcesses(exchange.size, [&](int rank) {
    Member member(exchange, rank, Link::SharedMemory,
                  [](auto &options) { options.trial = TPO_TRIAL_ON; });
    EXPECT_THAT([&] { Model(member, planFor(rank == 0 ? "brief" : "brief_training", 2)); },
                testing::ThrowsMessage<Error>(HasSubstr("launched another plan than rank")));
  });
}

TEST(Trial, TheSerialScheduleIsValidatedWithItsPlan) {
  EXPECT_FALSE(plan::serialPlanOf(planFor("serial", 2)));
  plan::Plan plan = planFor("pipelined", 2);
  EXPECT_TRUE(plan::parsePlan(plan::toJson(plan)) == plan);
  plan.functions.back().serialVariants.at(0).buffers.at(0).offsetBytes = int64_t{1} << 40;
  EXPECT_THAT([&] { plan::validate(plan); },
              testing::ThrowsMessage<Error>(HasSubstr("in the serial schedule, function ")));
}

/// One overlapped variant up to `tokens`.
plan::Plan overlappedUpTo(int64_t tokens) {
  plan::Variant variant{.maxTokens = tokens, .steps = {{plan::Signal{}}}};
  return {.maxTokens = tokens, .functions = {{.variants = {{.maxTokens = 16}, variant}}}};
}

TEST(Verdict, FindsWhereOverlapBeginsToPay) {
  const auto measure = [](int64_t tokens) {
    return TrialPoint{tokens, true, 700.0 + (0.3 * tokens), 1.0 * tokens};
  };
  const TrialVerdict verdict =
      TrialVerdict::fromText(TrialVerdict::reach(overlappedUpTo(4096), 4096, measure).toText());
  EXPECT_FALSE(verdict.fallsBackAt(16));
  for (int64_t tokens = 17; tokens <= 4096; ++tokens) {
    const double ratio = measure(tokens).timeRatio();
    EXPECT_TRUE(verdict.fallsBackAt(tokens) ? ratio > 0.97 : ratio < 1.02) << tokens;
  }
  EXPECT_EQ(verdict.warning(), "");
}

TEST(Verdict, ARangeWithNoMemoryForItsTrialFallsBackAndWarns) {
  plan::Plan plan = overlappedUpTo(100);
  plan.functions[0].variants.push_back(overlappedUpTo(4096).functions[0].variants.back());
  const auto measure = [](int64_t tokens) {
    EXPECT_LE(tokens, 64);
    return TrialPoint{tokens, true, 1, 2};
  };
  const TrialVerdict partial = TrialVerdict::reach(plan, 64, measure);
  EXPECT_FALSE(partial.fallsBackAt(64));
  EXPECT_TRUE(partial.fallsBackAt(65));
  EXPECT_THAT(partial.warning(), HasSubstr("no memory to try the overlapped schedule above 64 "
                                           "tokens, so there the serial one will run"));
  EXPECT_TRUE(TrialVerdict::reach(plan, 0, {}).fallsBackAt(17));

  plan.isStrategyForced = true;
  const TrialVerdict forced = TrialVerdict::reach(plan, 64, measure);
  EXPECT_FALSE(forced.everFallsBack());
  EXPECT_THAT(forced.report(), HasSubstr("65-4096 tokens: as planned, with no memory for a trial"));
  EXPECT_THAT(forced.warning(), HasSubstr("above 64 tokens, so there it will run untried"));
}

TEST(Verdict, ANarrowRangeIsCheckedOnUnevenShardsToo) {
  const auto measure = [](int64_t tokens) { return TrialPoint{tokens, tokens % 2 == 0, 1, 2}; };
  EXPECT_TRUE(TrialVerdict::reach(overlappedUpTo(24), 24, measure).fallsBackAt(24));
}

} // namespace
} // namespace tpo::test
