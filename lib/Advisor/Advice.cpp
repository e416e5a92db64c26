#include "tpo/Advisor/Advice.h"

#include "Changes.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/Support/ThreadPool.h"

#include <cmath>
#include <future>
#include <set>

namespace tpo::advisor {
namespace {

/// A smaller gain on one layer is within the noise of the simulation.
constexpr double leastGain = 0.005;
/// A smaller loss is printed as none.
constexpr double leastLoss = 0.0005;
/// Predictions of published steps lie within this ratio of the measurement, with few exceptions.
constexpr double usualError = 1.2;
/// No ordinary difference in kernels or settings makes a step this much slower.
constexpr double farSlower = 1.5;

Recipe with(Recipe recipe, Overlap method) {
  recipe.overlap = method;
  return recipe;
}

double layerGain(Estimator &estimator, const Recipe &recipe, Overlap method, int64_t tokens) {
  if (!whyNoOverlap(estimator.job, recipe, method).empty())
    return 0;
  return (estimator.layerTime(with(recipe, Overlap::Off), tokens).totalMicros() /
          estimator.layerTime(with(recipe, method), tokens).totalMicros()) -
         1;
}

/// Tries 128, 192, 256, 384 and so on.
std::optional<int64_t> findBreakEven(Estimator &estimator, const Recipe &recipe, Overlap method) {
  constexpr int64_t fewest = 128;
  constexpr int64_t most = 131072;
  const auto pays = [&](int64_t tokens) {
    return layerGain(estimator, recipe, method, tokens) > leastGain;
  };
  // tpo searches for a schedule at each count, which is wasted where the host sets the pace anyway.
  const auto isHostBound = [&](int64_t tokens) {
    return estimator.layerTime(with(recipe, Overlap::Off), tokens).hostMicros > 0;
  };
  for (int64_t tokens = fewest; tokens <= most; tokens *= 2) {
    if (isHostBound(tokens) || !pays(tokens))
      continue;
    const int64_t between = tokens / 4 * 3;
    return tokens > fewest && !isHostBound(between) && pays(between) ? between : tokens;
  }
  return std::nullopt;
}

OverlapOutcome tryOverlap(Estimator &estimator, Overlap method, double offMicros) {
  const Recipe &recipe = estimator.job.recipe;
  OverlapOutcome outcome{.method = method,
                         .stepMicros = offMicros,
                         .whyUnavailable = whyNoOverlap(estimator.job, recipe, method)};
  if (!outcome.whyUnavailable.empty())
    return outcome;
  outcome.stepMicros = estimator.estimate(with(recipe, method)).stepMicros();
  outcome.gain = (offMicros / outcome.stepMicros) - 1;
  // tpo can always stay serial, so it loses only to what the framework does by itself.
  if (method == Overlap::Tpo && outcome.gain < -leastLoss && estimator.job.stack.hidesBackwardSums)
    outcome.lossReason = "with overlap off, " + estimator.job.stack.name +
                         " already sums input gradients beside the weight gradients, and none of "
                         "tpo's schedules hides as much here";
  outcome.breakEvenTokens = findBreakEven(estimator, recipe, method);
  return outcome;
}

SweepPoint measurePoint(const Job &job, const Recipe &recipe, int64_t tokens) {
  Estimator estimator(job);
  const TimeBreakdown off = estimator.layerTime(recipe, tokens);
  SweepPoint point{recipe.tp, tokens, off.tensorCommMicros / off.totalMicros(),
                   (off.totalMicros() / estimator.layerMicrosWithFreeTp(recipe, tokens)) - 1};
  // Where only the host limits the layer, no schedule can gain, so none is sought.
  for (auto [method, gain] : llvm::zip_equal(overlapMethods, point.gains))
    if (method != Overlap::Tpo || !point.isHostBound() || tokens == microBatchTokens(job, recipe))
      gain = layerGain(estimator, recipe, method, tokens);
  return point;
}

std::vector<SweepPoint> measurePoints(const Job &job, llvm::ArrayRef<Recipe> recipes,
                                      const std::set<int64_t> &counts) {
  // Each point searches for tpo's schedule, so they are worth a thread each.
  llvm::DefaultThreadPool pool;
  std::vector<std::future<SweepPoint>> futures;
  for (const Recipe &recipe : recipes)
    for (const int64_t tokens : counts) {
      // Unlike the pool's own futures, this one carries an exception to the caller.
      auto task = std::make_shared<std::packaged_task<SweepPoint()>>(
          [&job, &recipe, tokens] { return measurePoint(job, recipe, tokens); });
      futures.push_back(task->get_future());
      pool.async([task] { (*task)(); });
    }
  std::vector<SweepPoint> points;
  points.reserve(futures.size());
  for (std::future<SweepPoint> &future : futures)
    points.push_back(future.get());
  return points;
}

std::set<int64_t> sweptTokens() { return {512, 1024, 2048, 4096, 8192, 16384, 32768, 65536}; }

} // namespace

Advice advise(Estimator &estimator) {
  const Job &job = estimator.job;
  Advice advice{.estimate = estimator.estimate(job.recipe),
                .off = estimator.estimate(with(job.recipe, Overlap::Off)).time,
                .withFreeTp = estimator.timeWithFreeTp(job.recipe),
                .tpoCaveat = findTpoCaveat(job, job.recipe)};
  for (const Overlap method : overlapMethods)
    advice.outcomes.push_back(tryOverlap(estimator, method, advice.off.totalMicros()));
  advice.range = rangeOf(job, advice.estimate.stepMicros());
  advice.changes = findChanges(estimator, advice.estimate);
  return advice;
}

std::vector<SweepPoint> sweep(const Job &job, llvm::ArrayRef<int64_t> tps) {
  std::vector<Recipe> recipes;
  for (const int64_t tp : tps) {
    if (!splitsHeads(job.model, tp))
      continue;
    Recipe &recipe = recipes.emplace_back(with(job.recipe, Overlap::Off));
    recipe.tp = tp;
    recipe.expertTp = expertTpOf(job, job.recipe) > 1 ? tp : 1;
    recipe.isSequenceParallel = true;
  }
  return measurePoints(job, recipes, sweptTokens());
}

std::vector<SweepPoint> sweepTokens(const Job &job) {
  std::set<int64_t> counts = sweptTokens();
  counts.insert(microBatchTokens(job, job.recipe));
  return measurePoints(job, with(job.recipe, Overlap::Off), counts);
}

std::optional<StepRange> rangeOf(const Job &job, double stepMicros) {
  if (!job.model.experts)
    return std::nullopt;
  const double ratio = std::sqrt(job.stack.times.expertSpread);
  return StepRange{stepMicros / ratio, stepMicros * ratio};
}

Pace judgePace(const Job &job, double predictedMicros, double measuredMicros) {
  const StepRange range =
      rangeOf(job, predictedMicros).value_or(StepRange{predictedMicros, predictedMicros});
  if (measuredMicros < range.leastMicros / usualError)
    return Pace::Faster;
  if (measuredMicros <= range.mostMicros * usualError)
    return Pace::AsExpected;
  return measuredMicros > range.mostMicros * farSlower ? Pace::FarSlower : Pace::Slower;
}

} // namespace tpo::advisor
