#include "tpo/Advisor/Search.h"

#include "support/Error.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/Support/FormatVariadic.h"

#include <map>

namespace tpo::advisor {
namespace {

constexpr int64_t mostPp = 64;
constexpr int64_t mostVpp = 8;
constexpr int64_t mostMicroBatch = 32;
/// Shorter pieces of a sequence leave attention too little work to hide the exchange.
constexpr int64_t leastContextTokens = 2048;

std::vector<int64_t> divisorsOf(int64_t whole, int64_t most) {
  std::vector<int64_t> divisors;
  for (int64_t part = 1; part <= std::min(whole, std::max<int64_t>(most, 1)); ++part)
    if (whole % part == 0)
      divisors.push_back(part);
  return divisors;
}

bool isFaster(const RankedLayout &lhs, const RankedLayout &rhs) {
  return lhs.estimate.stepMicros() < rhs.estimate.stepMicros();
}

class Search {
public:
  Search(Estimator &estimator, const SearchSpace &space, size_t limit)
      : estimator(estimator), job(estimator.job), space(space), limit(limit) {}

  SearchResult run() && {
    std::vector<Bounded> fitting;
    for (const Recipe &recipe : listCandidates()) {
      ++result.candidates;
      if (const std::optional<Unsupported> unsupported = whyNotProposable(job, recipe))
        drop(unsupported->kind, [&] { return unsupported->message; });
      else if (const MemoryBreakdown memory = estimator.memory(recipe); !estimator.fits(memory))
        dropForMemory(recipe, memory);
      else
        fitting.push_back({recipe, estimator.leastMicros(recipe)});
    }

    // Playing pipelines and finding schedules take the time, so a bound spares most layouts both.
    std::ranges::sort(fitting, {}, &Bounded::leastMicros);
    for (const Bounded &candidate : fitting) {
      if (result.layouts.size() == limit &&
          candidate.leastMicros >= result.layouts.back().estimate.stepMicros())
        break;
      if (std::optional<RankedLayout> layout = findFastest(candidate.recipe))
        keep(*layout);
    }
    if (const int64_t slower = std::ssize(fitting) - std::ssize(result.layouts); slower > 0)
      dropped["it fits, but is slower than those listed"].count = slower;

    for (auto &[reason, group] : dropped)
      result.dropped.push_back({reason, group.count, std::move(group.example)});
    std::ranges::sort(result.dropped, std::greater(), &Dropped::count);
    if (fitting.empty() && leastUnfitBytes == 0)
      throw Error(ErrorKind::InvalidArgument, result.dropped.front().example);
    return std::move(result);
  }

private:
  struct Bounded {
    Recipe recipe;
    double leastMicros;
  };

  /// With no overlap, and unless `vpp` is fixed no interleaving, which takes the least memory.
  [[nodiscard]] std::vector<Recipe> listCandidates() const {
    std::vector<Recipe> recipes{job.recipe};
    recipes.front().overlap = Overlap::Off;
    recipes.front().overlapsExperts = false;
    const auto vary = [&](bool isFixed, auto setting, const auto &valuesFor) {
      if (isFixed)
        return;
      for (Recipe recipe : std::exchange(recipes, {}))
        for (const auto value : valuesFor(recipe)) {
          recipe.*setting = value;
          recipes.push_back(recipe);
        }
    };
    const auto leftBy = [&](int64_t taken) { return std::max<int64_t>(1, job.gpus / taken); };
    vary(space.isTpFixed, &Recipe::tp,
         [&](const Recipe &) { return divisorsOf(job.gpus, mostUsefulTp); });
    vary(space.isPpFixed, &Recipe::pp, [&](const Recipe &recipe) {
      return divisorsOf(leftBy(recipe.tp), std::min(mostPp, std::ssize(job.model.layers)));
    });
    vary(space.isCpFixed, &Recipe::cp, [&](const Recipe &recipe) {
      return divisorsOf(leftBy(recipe.tp * recipe.pp), job.sequenceTokens / leastContextTokens);
    });
    vary(space.isEpFixed || !job.model.experts, &Recipe::ep, [&](const Recipe &recipe) {
      return divisorsOf(job.model.experts->count, leftBy(recipe.pp));
    });
    vary(job.recipe.expertTp || !job.model.experts, &Recipe::expertTp, [&](const Recipe &recipe) {
      std::vector<std::optional<int64_t>> sizes{std::nullopt};
      if (expertTpOf(job, recipe) > 1 && recipe.ep > 1)
        sizes.emplace_back(1);
      return sizes;
    });
    vary(space.isMicroBatchFixed, &Recipe::microBatch,
         [&](const Recipe &recipe) { return divisorsOf(recipe.globalBatch, mostMicroBatch); });
    if (job.mode != Mode::Train)
      return recipes;
    vary(space.isShardingFixed, &Recipe::sharding, [&](const Recipe &recipe) {
      // Under a pipeline the weights stay gathered, which is ZeRO-1 again.
      const bool isDistinct = recipe.pp == 1 && job.gpus > recipe.tp;
      return isDistinct ? std::vector{Sharding::Zero1, Sharding::Fsdp}
                        : std::vector{Sharding::Zero1};
    });
    vary(space.isRecomputeFixed, &Recipe::recompute, [&](const Recipe &) {
      const bool selectiveSaves = job.stack.selective != SelectivePolicy::Attention ||
                                  hasUnfusedAttention(job, job.recipe) ||
                                  job.recipe.recomputedModules != RecomputedModules();
      return selectiveSaves ? std::vector{Recompute::None, Recompute::Selective, Recompute::Full}
                            : std::vector{Recompute::None, Recompute::Full};
    });
    return recipes;
  }

  std::optional<RankedLayout> findFastest(const Recipe &plain) {
    std::optional<RankedLayout> best;
    const auto attempt = [&](const Recipe &recipe) {
      if (whyNotProposable(job, recipe) || !estimator.fits(estimator.memory(recipe)))
        return;
      const RankedLayout layout{recipe, estimator.estimate(recipe)};
      if (!best || isFaster(layout, *best))
        best = layout;
    };
    const int64_t lastVpp = space.isVppFixed || job.mode != Mode::Train ? plain.vpp : mostVpp;
    for (Recipe recipe = plain; recipe.vpp <= lastVpp; ++recipe.vpp) {
      recipe.overlapsExperts = false;
      attempt(recipe);
      recipe.overlapsExperts = true;
      if (job.recipe.overlapsExperts)
        attempt(recipe);
    }

    const Overlap method = job.recipe.overlap;
    if (best && method != Overlap::Off && canDeliver(job, plain, method) && couldBeListed(*best)) {
      Recipe overlapped = best->recipe;
      overlapped.overlap = method;
      attempt(overlapped);
    }
    return best;
  }

  bool couldBeListed(const RankedLayout &layout) {
    return result.layouts.size() < limit || estimator.timeWithFreeTp(layout.recipe).totalMicros() <
                                                result.layouts.back().estimate.stepMicros();
  }

  void keep(const RankedLayout &layout) {
    const auto place = llvm::upper_bound(result.layouts, layout, isFaster);
    result.layouts.insert(place, layout);
    if (result.layouts.size() > limit)
      result.layouts.pop_back();
  }

  void drop(const std::string &reason, llvm::function_ref<std::string()> describe) {
    if (Dropped &group = dropped[reason]; group.count++ == 0)
      group.example = describe();
  }

  void dropForMemory(const Recipe &recipe, const MemoryBreakdown &memory) {
    Dropped &group = dropped["it does not fit in memory"];
    if (group.count++ > 0 && memory.totalBytes() >= leastUnfitBytes)
      return;
    leastUnfitBytes = memory.totalBytes();
    const std::string flags = flagsBetween({.globalBatch = recipe.globalBatch}, recipe);
    group.example = llvm::formatv("the nearest needs {0}: {1}", describeNeed(job, memory),
                                  flags.empty() ? "data parallelism alone" : flags);
  }

  Estimator &estimator;
  const Job &job;
  const SearchSpace &space;
  size_t limit;
  SearchResult result;
  std::map<std::string, Dropped> dropped;
  double leastUnfitBytes = 0;
};

} // namespace

SearchResult search(Estimator &estimator, const SearchSpace &space, size_t limit) {
  return Search(estimator, space, limit).run();
}

} // namespace tpo::advisor
