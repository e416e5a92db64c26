#include "executor/trial/TrialRuns.h"

#include "executor/trial/TrialBatch.h"

#include <bit>
#include <chrono>
#include <cmath>

namespace tpo::runtime {
namespace {

/// Beyond the scratch memory, and one weight with its gradient.
constexpr int64_t mostActivationBytes = int64_t{4} << 30;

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

} // namespace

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

TrialResult compareSchedules(const plan::Plan &plan, Group &group, Executable &planned,
                             Executable &serial, const TrialOptions &options) {
  int64_t mostTokens = plan.maxTokens;
  while (mostTokens > 1 && TrialBatch::activationBytes(plan, mostTokens) > mostActivationBytes)
    mostTokens /= 2;

  TrialResult result;
  std::optional<TrialBatch> batch;
  for (; mostTokens > 0; mostTokens /= 4) {
    if (fitsOnAllRanks(group, [&] { batch.emplace(plan, group, mostTokens); }))
      break;
    batch.reset();
    result.lackedMemory = true;
  }

  if (!batch) {
    result.verdict = TrialVerdict::reach(plan, 0, {});
    return result;
  }
  const auto standIn = [&](bool isOn) {
    batch->standIn(planned, isOn);
    batch->standIn(serial, isOn);
  };
  standIn(true);
  TrialRunner runner(group, *batch, planned, serial, options);
  try {
    result.verdict =
        TrialVerdict::reach(plan, mostTokens, std::bind_front(&TrialRunner::measure, &runner));
  } catch (const Error &error) {
    // The device must have left the batch's memory before that goes.
    group.fail(error);
    group.device->drain();
    throw;
  }
  standIn(false);
  return result;
}

} // namespace tpo::runtime
