#pragma once

#include "Advisor/Costs/LayerCosts.h"

namespace tpo::advisor {

/// Of the fullest stage.
MemoryBreakdown peakMemory(LayerCosts &costs, const Recipe &recipe);

/// What each chunk sends to the CPU's memory in one micro-batch's forward, and takes back in its
/// backward.
std::vector<double> offloadedBytesByChunk(LayerCosts &costs, const Recipe &recipe);

} // namespace tpo::advisor
