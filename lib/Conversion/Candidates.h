// The schedules that the search tries.
#pragma once

#include "plan/Plan.h"

#include <optional>

namespace tpo {

struct Candidate {
  plan::Strategy strategy = plan::Strategy::Serial;
  std::vector<int64_t> blocks = {1};
  /// All-reduces send every row to every peer, instead of scattering and gathering.
  bool isOneShot = false;

  auto operator<=>(const Candidate &) const = default;
};

/// Those that can be chosen under a `forced` strategy, or else all. Plain serial comes first.
std::vector<Candidate> getCandidates(std::optional<plan::Strategy> forced, bool hasAllReduce);

} // namespace tpo
