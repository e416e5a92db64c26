// Regions that must cut their rows alike, timed as one.
#pragma once

#include "Candidates.h"
#include "Scheduling/Lanes/Lanes.h"

#include "llvm/ADT/SmallVector.h"

namespace tpo {

/// A candidate at one size.
struct Pick {
  /// An index into the group's candidates.
  size_t candidate = 0;
  int64_t maxTokens = 0;
  int64_t rowAlignment = 1;
  /// If not empty, as many blocks as the candidate's, in other proportions.
  std::vector<int64_t> blocks;
};

/// Every member's variant of a pick, with its lanes assigned.
struct ScheduledCandidate {
  Pick pick;
  llvm::SmallVector<LaneAssignment, 2> members;
  /// Of all members together, at the pick's `maxTokens`.
  Timing timing;
};

struct RegionGroup {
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

  [[nodiscard]] ScheduledCandidate schedule(const Pick &pick, Effort effort = Effort::Full) const;
  [[nodiscard]] Timing time(const ScheduledCandidate &scheduled, int64_t tokens,
                            const Cluster &machine) const;
  /// A lower bound on the time of any schedule of `pick`.
  [[nodiscard]] double leastMicros(const Pick &pick) const;
  /// Whether a fused candidate runs as a multi-GEMM kernel, or cuts one function by rank. Other
  /// fused schedules gain too little for the time that their search takes.
  [[nodiscard]] bool isWorthFusing(size_t candidate) const;
  /// Why some member that is meant to fuse its GEMMs in this candidate cannot.
  [[nodiscard]] std::optional<std::string> whyNotFusable(size_t candidate) const;
};

} // namespace tpo
