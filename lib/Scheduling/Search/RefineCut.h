#pragma once

#include "RegionGroup.h"

namespace tpo {

/// Moves the bounds between the blocks of a persistent kernel's schedule, a row of tiles at a time,
/// for as long as that makes it faster. The best cut turns on how each stage's tiles fill the SMs,
/// which no fixed proportions can know. Null if none is faster.
std::optional<Pick> refineCut(const RegionGroup &group, const ScheduledCandidate &start);

} // namespace tpo
