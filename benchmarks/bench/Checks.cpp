// A paced link cannot show a missing wait, so whole plans run where their results can be checked.
#include "bench/Replay.h"
#include "harness/Delays.h"
#include "plan/json/PlanJson.h"

namespace tpo::bench {
namespace {

/// Room for two layers and the ends of a flow, and for one shot at a few rows.
int64_t storeBytesFor(const plan::Plan &plan, int64_t tokens) {
  constexpr int64_t collectivesPerPass = 10;
  constexpr int64_t slackBytes = int64_t{256} << 20;
  return slackBytes +
         ((plan.isTraining() ? 2 : 1) * collectivesPerPass * collectiveBytesOf(plan, tokens));
}

} // namespace

Json checkSchedules(const Request &request) {
  const auto backend = harness::createBackend(TPO_DEVICE_CUDA);
  const auto load = [&](const std::string &strategy) {
    return std::make_shared<const plan::Plan>(plan::loadPlan(request.plans.at(strategy)));
  };
  const auto serial = load("serial");
  std::map<int64_t, RankResults> expected;
  {
    harness::Session session(serial, {.device = TPO_DEVICE_CUDA});
    for (const int64_t tokens : request.tokens)
      expected[tokens] = runAllRanks(session, *serial, lengthsFor(request, tokens));
  }

  Replay replay(*backend, storeBytesFor(*serial, std::ranges::max(request.tokens)));
  Json rows = Json::array();
  for (const auto &[strategy, path] : request.plans) {
    const auto plan = load(strategy);
    replay.load(plan);
    harness::Delays delays{.isOn = true, .seed = rows.size()};
    harness::Session delayed(plan, withDelays({.device = TPO_DEVICE_CUDA}, delays));
    for (const int64_t tokens : request.tokens) {
      const std::vector<int64_t> lengths = lengthsFor(request, tokens);
      const std::string what = concat(strategy, " at ", tokens, " tokens");
      requireClose(replay.verify(lengths, what), expected.at(tokens), plan->dtype, what);
      requireClose(runAllRanks(delayed, *plan, lengths), expected.at(tokens), plan->dtype,
                   what + ", under delays");
      rows.push_back({{"tokens", tokens}, {"strategy", strategy}});
    }
  }
  return rows;
}

} // namespace tpo::bench
