#include "executor/trial/TrialRuns.h"

#include "executor/trial/Excerpt.h"
#include "executor/trial/TrialBatch.h"
#include "plan/serial/SerialPlan.h"

#include <bit>
#include <chrono>
#include <cmath>

namespace tpo::runtime {
namespace {

bool holdsOnAllRanks(Group &group, bool isTrue) {
  return std::ranges::min(group.exchange(isTrue ? 1 : 0)) == 1;
}

double medianOf(std::vector<double> values) {
  std::ranges::sort(values);
  return (values[values.size() / 2] + values[(values.size() - 1) / 2]) / 2;
}

/// Every decision here rests on exchanged figures, so that all ranks launch the same.
class TrialRunner {
public:
  TrialRunner(Group &group, TrialBatch &batch, Executable &planned, Executable &serial,
              const TrialOptions &options)
      : group(group), batch(batch), planned(planned), serial(serial), options(options) {}

  TrialPoint measure(int64_t tokens) {
    TrialPoint point{tokens};
    // These runs also load what the timed ones need.
    const std::vector<TrialBatch::Sample> expected = resultsOf(serial, tokens);
    const std::vector<TrialBatch::Sample> actual = resultsOf(planned, tokens);
    point.doResultsAgree = holdsOnAllRanks(group, doSamplesAgree(expected, actual));
    if (point.doResultsAgree && options.comparesTimes)
      time(point);
    return point;
  }

private:
  std::vector<TrialBatch::Sample> resultsOf(Executable &executable, int64_t tokens) {
    // No rank writes to a peer before that has begun the launch, and so has finished this.
    batch.poison(tokens, /*sparesArena=*/!options.comparesResults);
    latestMicros = timePasses(executable, 1);
    return options.comparesResults ? batch.sampleResults() : std::vector<TrialBatch::Sample>();
  }

  /// Of one pass, on the slowest rank.
  double timePasses(Executable &executable, int passes) {
    std::ignore = group.exchange(0);
    const auto start = std::chrono::steady_clock::now();
    for (int pass = 0; pass < passes; ++pass)
      batch.launch(executable);
    group.synchronize();
    const std::chrono::duration<double, std::micro> span = std::chrono::steady_clock::now() - start;
    // Positive numbers are ordered as their bits are.
    return std::bit_cast<double>(
        std::ranges::max(group.exchange(std::bit_cast<uint64_t>(span.count() / passes))));
  }

  /// The two take turns, for longer where they are close.
  void time(TrialPoint &point) {
    constexpr double sampleMicros = 2e3;
    constexpr double enoughMicros = 20e3;
    constexpr double enoughIfCloseMicros = 200e3;
    constexpr double close = 0.04;
    constexpr int mostRounds = 9;
    const int passes = static_cast<int>(std::clamp(sampleMicros / latestMicros, 1.0, 16.0));
    std::vector<double> ofPlanned;
    std::vector<double> ofSerial;
    double spentMicros = 0;
    for (int round = 0; round < mostRounds; ++round) {
      for (const bool isPlanned : {round % 2 == 0, round % 2 != 0}) {
        const double micros = timePasses(isPlanned ? planned : serial, passes);
        (isPlanned ? ofPlanned : ofSerial).push_back(micros);
        spentMicros += micros * passes;
      }
      point.plannedMicros = medianOf(ofPlanned);
      point.serialMicros = medianOf(ofSerial);
      const bool isClose = std::abs(point.timeRatio() - 1) < close;
      // One hiccup must not lose a schedule, nor one close round decide.
      const bool needsMore = round < 2 && point.timeRatio() > 1 - close && point.timeRatio() < 2;
      if (!needsMore && spentMicros > (isClose ? enoughIfCloseMicros : enoughMicros))
        break;
    }
  }

  Group &group;
  TrialBatch &batch;
  Executable &planned;
  Executable &serial;
  const TrialOptions &options;
  double latestMicros = 0;
};

/// All ranks call this together.
bool fitsOnAllRanks(Group &group, const std::function<void()> &allocate) {
  bool fits = true;
  try {
    allocate();
  } catch (const Error &error) {
    if (error.kind() != ErrorKind::OutOfMemory)
      throw;
    fits = false;
  }
  return holdsOnAllRanks(group, fits);
}

/// The batches that a flow serves run by regions once the engine has set its own attention.
TrialResult judgePrograms(const plan::Plan &plan, int64_t mostTokens, Executable &planned,
                          TrialRunner &runner) {
  std::map<int64_t, TrialPoint> ofRegions;
  const auto measure = [&](const plan::Plan &program, int64_t tokens) {
    if (programFor(program, tokens).isFlowing)
      return runner.measure(tokens);
    if (!ofRegions.contains(tokens))
      ofRegions[tokens] = runner.measure(tokens);
    return ofRegions[tokens];
  };
  const auto judge = [&](const plan::Plan &program) {
    return TrialVerdict::reach(program, mostTokens, std::bind_front(measure, std::cref(program)));
  };
  TrialResult result{judge(plan)};
  if (plan.flows.empty() || plan.isTraining() || result.verdict.isWrong())
    return result;
  plan::Plan regions = plan;
  regions.flows.clear();
  planned.avoidFlow();
  result.withoutFlow = judge(regions);
  return result.withoutFlow.isWrong() ? TrialResult{result.withoutFlow} : result;
}

} // namespace

TrialResult compareSchedules(const plan::Plan &plan, const std::shared_ptr<Group> &group,
                             const TrialOptions &options) {
  const auto tried = std::make_shared<const plan::Plan>(excerptOf(plan).value_or(plan));
  std::optional<Executable> planned;
  std::optional<Executable> serial;
  const bool canRun = fitsOnAllRanks(*group, [&] {
    planned.emplace(tried, group);
    serial.emplace(std::make_shared<const plan::Plan>(plan::serialPlanOf(*tried).value()), group);
  });
  std::optional<TrialBatch> batch;
  int64_t mostTokens = canRun ? plan.maxTokens : 0;
  while (mostTokens > 0 &&
         !fitsOnAllRanks(*group, [&] { batch.emplace(*tried, *group, mostTokens); })) {
    batch.reset();
    mostTokens /= 2;
  }
  if (!batch)
    return {TrialVerdict::reach(plan, 0, {})};

  batch->standIn(*planned);
  batch->standIn(*serial);
  TrialRunner runner(*group, *batch, *planned, *serial, options);
  try {
    return judgePrograms(*tried, mostTokens, *planned, runner);
  } catch (const Error &error) {
    // The device must have left the batch's memory before that goes.
    group->fail(error);
    group->device->drain();
    throw;
  }
}

} // namespace tpo::runtime
