// The schedules that the search tries.
#pragma once

#include "plan/Strategies.h"
#include "tpo/Conversion/Strategy.h"

#include <map>
#include <optional>

namespace tpo {

struct Candidate {
  std::string strategy = plan::strategies::serial;
  Cut cut;

  bool operator==(const Candidate &) const = default;
};

/// Those that can be chosen under a `forced` strategy, or else all. Plain serial comes first.
std::vector<Candidate> getCandidates(const std::optional<std::string> &forced, bool hasAllReduce);

/// Whether a flow tries it. Each block's transfers have a whole other block to run under, so a few
/// equal blocks are enough, and none is cut by rank unless that is `forced`.
bool suitsFlow(const Candidate &candidate, int tp, const std::optional<std::string> &forced);

/// Those that the checker has rejected, by region.
class DroppedCandidates {
public:
  /// False if it was dropped already.
  bool add(const std::string &region, const Candidate &candidate);
  /// Never true of plain serial.
  [[nodiscard]] bool contains(const std::string &region, const Candidate &candidate) const;

private:
  std::map<std::string, std::vector<Candidate>> byRegion;
};

} // namespace tpo
