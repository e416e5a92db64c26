// What a trial chooses on a mirrored machine, beside every schedule that it might have had.
#include "Profiling/Timing/RandomFill.h"
#include "bench/ranks/PacedLink.h"
#include "device/cuda/CudaDevice.h"
#include "executor/trial/TriedExecutable.h"
#include "plan/json/PlanJson.h"
#include "plan/serial/SerialPlan.h"
#include "support/Digest.h"

#include <chrono>

namespace tpo::bench {
namespace {

/// A machine on which the `auto` plan has had its trial, or has found its verdict in the cache.
struct TriedMachine {
  explicit TriedMachine(const Request &request)
      : backend(harness::createBackend(TPO_DEVICE_CUDA)), link(*backend, request.cluster) {
    link.setHarsh(request.machine == "harsh");
    link.slowDown(request.machine == "slow" ? 10 : 1);

    const auto start = std::chrono::steady_clock::now();
    plan = std::make_shared<const plan::Plan>(plan::loadPlan(request.plans.at("auto")));
    const auto device = runtime::createCudaDevice(0);
    const auto group =
        std::make_shared<runtime::Group>(0, plan->tp, device, link.transportFor(device, *plan));
    // The paced link delivers no rows, so there are no results to compare.
    fillRandomly(*backend, plan->dtype, group->transport->sharedArena().data(), plan->sharedBytes);
    backend->synchronize();
    const uint64_t key = Digest().add(request.machine).value();
    const runtime::TriedExecutable tried(
        plan, group, {.comparesTimes = true, .requestDigest = key, .machineDigest = key});
    seconds = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
    verdict = tried.verdict();
  }

  const std::unique_ptr<harness::Backend> backend;
  PacedLink link;
  std::shared_ptr<const plan::Plan> plan;
  runtime::TrialVerdict verdict;
  double seconds = 0;
};

} // namespace

Json timeTrials(const Request &request) {
  TriedMachine machine(request);
  Json result = {{"start_up_s", machine.seconds},
                 {"report", machine.verdict.report()},
                 {"rows", Json::array()}};
  if (request.tokens.empty())
    return result;

  MirroredRanks ranks;
  for (const auto &[name, path] : request.plans)
    ranks[name] = machine.link.connect(plan::loadPlan(path));
  const auto fallBack = machine.link.connect(serialPlanOf(*machine.plan).value_or(*machine.plan));
  for (const int64_t tokens : request.tokens) {
    std::vector<int64_t> lengths(tokens / request.sequenceLength, request.sequenceLength);
    lengths.push_back(tokens % request.sequenceLength);
    Stopwatch stopwatch(static_cast<cudaStream_t>(machine.backend->stream()));
    const auto add = [&](const std::string &name, MirroredRank &rank) {
      rank.prepare(lengths);
      stopwatch.add(name, [&rank] { rank.launch(); });
    };
    for (const auto &[name, rank] : ranks)
      add(name, *rank);
    const bool fallsBack = machine.verdict.fallsBackAt(tokens);
    if (fallsBack)
      add("fall-back", *fallBack);

    const auto times = machine.link.run(stopwatch, request.rounds);
    const auto best =
        std::ranges::min_element(times, {}, [](const auto &each) { return each.second.micros; });
    result["rows"].push_back({{"machine", request.machine},
                              {"tokens", tokens},
                              {"serial_us", times.at("serial").micros},
                              {"best_us", best->second.micros},
                              {"chosen_us", times.at(fallsBack ? "fall-back" : "auto").micros},
                              {"planned_us", times.at("auto").micros},
                              {"best", best->first},
                              {"chosen", fallsBack ? "serial" : "auto"}});
  }
  return result;
}

} // namespace tpo::bench
