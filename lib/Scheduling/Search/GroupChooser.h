#pragma once

#include "Candidates.h"
#include "FindGroups.h"
#include "Sched/SchedOps.h"
#include "tpo/Scheduling/Choices.h"
#include "tpo/Simulator/Cluster.h"

namespace tpo {

/// Sets `tpo.schedules` on each of `regions`, and explains each entry, region by region.
///
/// The schedules reach the capacity of `scratch`, a plan in which candidates are expanded. They are
/// chosen for the counts from `leastTokens` on, and the first serves any smaller one too.
mlir::FailureOr<std::vector<Choice>> chooseSchedules(const CalledRegions &regions,
                                                     const Cluster &cluster, sched::PlanOp scratch,
                                                     const std::optional<std::string> &forced,
                                                     int64_t leastTokens,
                                                     const DroppedCandidates &dropped = {});

} // namespace tpo
