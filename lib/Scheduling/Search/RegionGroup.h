// Regions that must cut their rows alike, timed as one.
#pragma once

#include "Candidates.h"
#include "Scheduling/Lanes/Lanes.h"

#include "llvm/ADT/SmallVector.h"

namespace tpo {

/// A candidate at one size.
struct Pick {
  /// An index into the team's candidates.
  size_t candidate = 0;
  int64_t maxTokens = 0;
  int64_t rowAlignment = 1;
};

/// Every member's variant of a pick, with its lanes assigned.
struct Lineup {
  Pick pick;
  llvm::SmallVector<LaneAssignment, 2> members;
  /// Of all members together, at the pick's `maxTokens`.
  Timing timing;
};

struct Team {
  struct Member {
    /// It has one variant for each candidate, fresh from expansion.
    plan::Function function;
    /// How often it runs for each call of the first member.
    double weight = 1;
  };

  const Cluster &cluster;
  /// Only the scalar fields are read.
  const plan::Plan &plan;
  std::vector<Candidate> candidates;
  std::vector<Member> members;

  [[nodiscard]] Lineup lineUp(Pick pick, Effort effort = Effort::Full) const;
  [[nodiscard]] Timing time(const Lineup &lineup, int64_t tokens) const;
  /// No lineup of `pick` is faster.
  [[nodiscard]] double leastMicros(Pick pick) const;
  /// Whether a fused candidate is a chain, or cuts one function by rank. Other fused schedules gain
  /// too little for the time that their search takes.
  [[nodiscard]] bool isWorthFusing(size_t candidate) const;
  /// Why some member that is meant to fuse its GEMMs in this candidate cannot.
  [[nodiscard]] std::optional<std::string> findFusionObstacle(size_t candidate) const;
};

} // namespace tpo
