// A paced link cannot show a missing wait, so whole plans run where their results can be checked.
#include "bench/ranks/Region.h"
#include "bench/ranks/Replay.h"
#include "harness/Delays.h"
#include "plan/Strategies.h"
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
    const auto check = [&](const char *how, const auto &run) {
      for (const int64_t tokens : request.tokens) {
        const std::string what = concat(strategy, " at ", tokens, " tokens, ", how);
        requireClose(run(lengthsFor(request, tokens), what), expected.at(tokens), plan->dtype,
                     what);
      }
    };
    replay.load(plan);
    check("recorded", [&](const auto &lengths, const std::string &what) {
      return replay.verify(lengths, what);
    });
    // Rank 0's tokens come first and attend to no others, and a direct kernel sends nothing that
    // could be compared. But a region's outputs have every rank's rows.
    if (strategy == plan::strategies::direct && !plan->isTraining()) {
      replay.load(std::make_shared<const plan::Plan>(loadRegion(path, 1)));
      for (const int64_t tokens : request.tokens)
        replay.verify({tokens}, concat("a region of ", strategy, " at ", tokens, " tokens"));
    }
    // The GPU may not hold all ranks twice.
    replay.takeRank();
    harness::Delays delays{.isOn = true, .seed = rows.size()};
    harness::Session delayed(plan, withDelays({.device = TPO_DEVICE_CUDA}, delays));
    check("under delays", [&](const auto &lengths, const std::string & /*what*/) {
      return runAllRanks(delayed, *plan, lengths);
    });
    for (const int64_t tokens : request.tokens)
      rows.push_back({{"tokens", tokens}, {"strategy", strategy}});
  }
  return rows;
}

} // namespace tpo::bench
