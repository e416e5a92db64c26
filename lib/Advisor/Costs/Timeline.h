#pragma once

#include "tpo/Advisor/Estimate.h"

namespace tpo::advisor {

/// Appends one pass through a layer that lasts as long as `time`. The simulator's `steps` keep
/// their order and their overlaps, but their GEMMs, row kernels and waits for transfers each
/// stretch to what they take under the job's framework. Whatever else `time` has gets a span of its
/// own.
void appendPass(LayerTimeline &timeline, const LayerTimeline &steps, const TimeBreakdown &time,
                bool isBackward);

} // namespace tpo::advisor
