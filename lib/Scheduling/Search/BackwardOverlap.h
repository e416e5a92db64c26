// Megatron's own overlap: one block, whose transfers run under the weight gradients' GEMMs.
//
// It may gain less than the search asks of a schedule. It adds no work for the SMs, though, and a
// plan without it would be slower than Megatron with its overlap off.
#pragma once

#include "ScheduleSearch.h"

namespace tpo {

/// Gives that overlap to the members with weight gradients, in the upper part of each range that
/// the search has left serial, as far down as it pays.
void addBackwardOverlap(const RegionGroup &group, std::vector<RangeDecision> &decisions);

} // namespace tpo
