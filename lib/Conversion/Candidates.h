// The schedules that the search tries.
#pragma once

#include "plan/Strategies.h"
#include "tpo/Conversion/Strategy.h"

#include <optional>

namespace tpo {

struct Candidate {
  std::string strategy = plan::strategies::serial;
  Cut cut;

  bool operator==(const Candidate &) const = default;
};

/// Those that can be chosen under a `forced` strategy, or else all. Plain serial comes first.
std::vector<Candidate> getCandidates(const std::optional<std::string> &forced, bool hasAllReduce);

} // namespace tpo
