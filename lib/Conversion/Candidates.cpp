#include "Candidates.h"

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

} // namespace tpo
