#include "Changes.h"

#include "llvm/ADT/STLExtras.h"

#include <cmath>
#include <numeric>

namespace tpo::advisor {
namespace {

constexpr size_t mostChanges = 3;
/// Less is not worth a user's trouble.
constexpr double leastSpeedup = 1.01;
/// A larger batch or narrower gradients change the training itself, so they are proposed only where
/// data-parallel traffic takes this share of the step.
constexpr double heavyDataCommShare = 0.15;
constexpr int64_t accumulationFactor = 4;

/// With overlap off where its method cannot run it today.
Recipe deliverable(const Job &job, Recipe recipe) {
  if (!canDeliver(job, recipe, recipe.overlap))
    recipe.overlap = Overlap::Off;
  return recipe;
}

/// What the framework has against the job itself does not count, as the user may run another
/// release.
bool isRuledOut(const Job &job, const Recipe &recipe) {
  const std::optional<Unsupported> unsupported = whyNotProposable(job, recipe);
  const std::optional<Unsupported> own = whyNotProposable(job, job.recipe);
  return unsupported && (!own || own->message != unsupported->message);
}

class Neighbours {
public:
  explicit Neighbours(const Job &job) : job(job) {}

  template <typename Value>
  void propose(Value Recipe::*setting, Value value) {
    Recipe recipe = job.recipe;
    recipe.*setting = value;
    if (recipe == job.recipe)
      return;
    // What a change of layout forces goes with it.
    if (recipe.pp == 1)
      recipe.vpp = 1;
    const int64_t dp = dataParallelRanks(job, recipe);
    if (dp > 0 && dp != dataParallelRanks(job, job.recipe) && recipe.globalBatch % dp == 0)
      recipe.microBatch = std::gcd(recipe.microBatch, recipe.globalBatch / dp);
    add(recipe);
  }

  void add(Recipe recipe) {
    if (recipe.recompute != job.recipe.recompute)
      recipe.recomputedLayers.reset();
    if (isRuledOut(job, recipe))
      return;
    recipe = deliverable(job, recipe);
    if (recipe != job.recipe && !llvm::is_contained(recipes, recipe))
      recipes.push_back(recipe);
  }

  void scale(int64_t Recipe::*size, int64_t factor) {
    if (size != &Recipe::tp || job.recipe.tp * factor <= mostUsefulTp)
      propose(size, job.recipe.*size * factor);
    if (job.recipe.*size % factor == 0)
      propose(size, job.recipe.*size / factor);
  }

  std::vector<Recipe> recipes;

private:
  const Job &job;
};

/// The ways to trade memory against time in `recipe`'s layout, its own first.
std::vector<Recipe> tradeOffsOf(const Recipe &recipe) {
  std::vector<Recipe> recipes;
  for (const Sharding sharding : {recipe.sharding, Sharding::Zero1, Sharding::Fsdp})
    for (const Recompute recompute : {recipe.recompute, Recompute::None, Recompute::Full})
      for (const int64_t microBatch : {recipe.microBatch, int64_t{1}, int64_t{2}, int64_t{4}}) {
        Recipe variant = recipe;
        variant.sharding = sharding;
        variant.recompute = recompute;
        variant.microBatch = microBatch;
        if (!llvm::is_contained(recipes, variant))
          recipes.push_back(variant);
      }
  return recipes;
}

/// The fastest of those at the job's TP size or below. Less TP often fits only with more sharding
/// or recompute, and on a weak link is worth both. They are compared with overlap off, which is
/// quick.
std::optional<Recipe> findBestTradeOff(Estimator &estimator) {
  const Job &job = estimator.job;
  std::optional<Recipe> best;
  double bestMicros = HUGE_VAL;
  Recipe layout = job.recipe;
  layout.overlap = Overlap::Off;
  for (; layout.tp > 0; --layout.tp)
    for (const Recipe &recipe : tradeOffsOf(layout)) {
      if (isRuledOut(job, recipe) || !estimator.fits(estimator.memory(recipe)))
        continue;
      if (const double micros = estimator.estimate(recipe).stepMicros();
          micros * leastSpeedup < bestMicros) {
        best = recipe;
        bestMicros = micros;
      }
    }
  return best;
}

std::vector<Recipe> neighboursOf(Estimator &estimator, const Estimate &current) {
  const Job &job = estimator.job;
  Neighbours neighbours(job);
  for (const auto size : {&Recipe::tp, &Recipe::pp, &Recipe::ep, &Recipe::microBatch})
    for (const int64_t factor : {2, 4})
      neighbours.scale(size, factor);
  for (const Overlap method : overlapMethods)
    if (canDeliver(job, job.recipe, method))
      neighbours.propose(&Recipe::overlap, method);
  neighbours.propose(&Recipe::overlap, Overlap::Off);
  neighbours.propose(&Recipe::isSequenceParallel, true);
  neighbours.propose(&Recipe::hasUnfusedAttention, false);
  if (job.mode != Mode::Train)
    return std::move(neighbours.recipes);

  if (std::optional<Recipe> best = findBestTradeOff(estimator)) {
    // The method's buffers may not fit beside it.
    Recipe overlapped = *best;
    overlapped.overlap = job.recipe.overlap;
    neighbours.add(estimator.fits(estimator.memory(overlapped)) ? overlapped : *best);
  }
  neighbours.scale(&Recipe::vpp, 2);
  neighbours.scale(&Recipe::cp, 2);
  for (const Recompute recompute : {Recompute::None, Recompute::Selective, Recompute::Full})
    neighbours.propose(&Recipe::recompute, recompute);
  for (const Sharding sharding : {Sharding::Zero1, Sharding::Fsdp})
    neighbours.propose(&Recipe::sharding, sharding);
  neighbours.propose(&Recipe::overlapsDataParallel, true);
  neighbours.propose(&Recipe::overlapsPipeline, true);
  if (job.stack.isMegatron) {
    neighbours.propose(&Recipe::overlapsExperts, true);
    neighbours.propose(&Recipe::optimizerOffload, current.fits ? 0.0 : 1.0);
  }
  if (current.fits && current.time.dataCommMicros > heavyDataCommShare * current.stepMicros()) {
    neighbours.propose(&Recipe::globalBatch, job.recipe.globalBatch * accumulationFactor);
    neighbours.propose(&Recipe::hasF32Gradients, false);
  }
  return std::move(neighbours.recipes);
}

} // namespace

std::vector<Change> findChanges(Estimator &estimator, const Estimate &current) {
  const Job &job = estimator.job;
  const double pace = estimator.estimate(deliverable(job, job.recipe)).tokensPerSecond();

  // Finding tpo's schedule takes the time, so a bound spares the recipes that cannot be listed.
  std::vector<std::pair<double, Recipe>> candidates;
  for (const Recipe &recipe : neighboursOf(estimator, current)) {
    if (!estimator.fits(estimator.memory(recipe)))
      continue;
    const double tokens = current.tokens * recipe.globalBatch / job.recipe.globalBatch;
    const double leastMicros = estimator.timeWithFreeTp(recipe).totalMicros();
    candidates.emplace_back(tokens / leastMicros * 1e6, recipe);
  }
  std::ranges::sort(candidates, std::greater(), &std::pair<double, Recipe>::first);

  std::vector<Change> changes;
  double paceToBeat = current.fits ? pace * leastSpeedup : 0;
  for (const auto &[mostPace, recipe] : candidates) {
    if (mostPace <= paceToBeat)
      break;
    const Estimate estimate = estimator.estimate(recipe);
    if (estimate.tokensPerSecond() <= paceToBeat)
      continue;
    changes.push_back({recipe, estimate, (estimate.tokensPerSecond() / pace) - 1});
    std::ranges::sort(changes, std::greater(), &Change::gain);
    if (changes.size() < mostChanges)
      continue;
    changes.resize(mostChanges);
    paceToBeat = changes.back().estimate.tokensPerSecond();
  }
  return changes;
}

} // namespace tpo::advisor
