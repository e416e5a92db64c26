#include "Candidates.h"

#include "llvm/ADT/STLExtras.h"

namespace tpo {

std::vector<Candidate> getCandidates(const std::optional<std::string> &forced, bool hasAllReduce) {
  // Where the GEMMs cannot be fused, all others compete for that place.
  const bool takesAll = !forced || forced == plan::strategies::fused;
  std::vector<Candidate> candidates;
  for (const std::unique_ptr<Strategy> &strategy : getStrategies())
    for (Cut &cut : strategy->getCuts())
      if (Candidate candidate{strategy->getName().str(), std::move(cut)};
          (hasAllReduce || !candidate.cut.isOneShot) &&
          (takesAll || candidate.strategy == forced || candidate == Candidate()))
        candidates.push_back(std::move(candidate));
  return candidates;
}

bool suitsFlow(const Candidate &candidate, int tp, const std::optional<std::string> &forced) {
  constexpr int mostBlocks = 4;
  const auto blocks = static_cast<int>(candidate.cut.blocks.size());
  if (blocks > mostBlocks || !llvm::all_equal(candidate.cut.blocks))
    return false;
  // A direct exchange ends with its kernel, so attention could not cover it.
  if (candidate.strategy == plan::strategies::direct)
    return forced == candidate.strategy;
  return tp == 1 || forced == candidate.strategy ||
         findStrategy(candidate.strategy)
             ->getRoute({Transfer::Kind::Gather, tp, 0, blocks})
             .gemmShards.empty();
}

bool DroppedCandidates::add(const std::string &region, const Candidate &candidate) {
  if (contains(region, candidate))
    return false;
  byRegion[region].push_back(candidate);
  return true;
}

bool DroppedCandidates::contains(const std::string &region, const Candidate &candidate) const {
  // Each rejection costs a whole compile, and one bug tends to spoil every cut of a strategy.
  constexpr int mostOfOneStrategy = 3;
  const auto found = byRegion.find(region);
  return found != byRegion.end() && candidate != Candidate() &&
         (llvm::is_contained(found->second, candidate) ||
          std::ranges::count(found->second, candidate.strategy, &Candidate::strategy) >=
              mostOfOneStrategy);
}

} // namespace tpo
