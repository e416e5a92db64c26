#include "Changes.h"

#include "llvm/ADT/STLExtras.h"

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
    if (findObstacle(job, recipe))
      return;
    if (!findOverlapObstacle(job, recipe, recipe.overlap).empty())
      recipe.overlap = Overlap::Off;
    const bool isOnlyPromised = recipe.overlap == Overlap::Tpo &&
                                !findTpoCaveat(job, recipe).empty() &&
                                (job.recipe.overlap != Overlap::Tpo || recipe.cp > job.recipe.cp);
    if (!isOnlyPromised && recipe != job.recipe && !llvm::is_contained(recipes, recipe))
      recipes.push_back(recipe);
  }

  void scale(int64_t Recipe::*size, int64_t factor) {
    propose(size, job.recipe.*size * factor);
    if (job.recipe.*size % factor == 0)
      propose(size, job.recipe.*size / factor);
  }

  std::vector<Recipe> recipes;

private:
  const Job &job;
};

std::vector<Recipe> neighboursOf(const Job &job, const Estimate &current) {
  Neighbours neighbours(job);
  for (const auto size : {&Recipe::tp, &Recipe::pp, &Recipe::ep, &Recipe::microBatch})
    for (const int64_t factor : {2, 4})
      neighbours.scale(size, factor);
  for (const Overlap method : overlapMethods)
    neighbours.propose(&Recipe::overlap, method);
  neighbours.propose(&Recipe::isSequenceParallel, true);
  if (job.mode != Mode::Train)
    return std::move(neighbours.recipes);

  neighbours.scale(&Recipe::vpp, 2);
  neighbours.scale(&Recipe::cp, 2);
  for (const Recompute recompute : {Recompute::None, Recompute::Selective, Recompute::Full})
    neighbours.propose(&Recipe::recompute, recompute);
  for (const Sharding sharding : {Sharding::Zero1, Sharding::Fsdp})
    neighbours.propose(&Recipe::sharding, sharding);
  neighbours.propose(&Recipe::overlapsDataParallel, true);
  neighbours.propose(&Recipe::overlapsPipeline, true);
  if (current.fits && current.time.dataCommMicros > heavyDataCommShare * current.stepMicros()) {
    neighbours.propose(&Recipe::globalBatch, job.recipe.globalBatch * accumulationFactor);
    neighbours.propose(&Recipe::hasF32Gradients, false);
  }
  return std::move(neighbours.recipes);
}

} // namespace

std::vector<Change> findChanges(Estimator &estimator, const Estimate &current) {
  const Job &job = estimator.job;
  const double paceToBeat = current.fits ? current.tokensPerSecond() * leastSpeedup : 0;
  std::vector<Change> changes;
  for (const Recipe &recipe : neighboursOf(job, current)) {
    if (!estimator.fits(estimator.memory(recipe)))
      continue;
    const Estimate estimate = estimator.estimate(recipe);
    if (estimate.tokensPerSecond() > paceToBeat)
      changes.push_back({flagsBetween(job.recipe, recipe), recipe, estimate});
  }
  std::ranges::sort(changes, std::greater(),
                    [](const Change &change) { return change.estimate.tokensPerSecond(); });
  changes.resize(std::min(changes.size(), mostChanges));
  return changes;
}

} // namespace tpo::advisor
