#pragma once

#include "LayerCosts.h"

namespace tpo::advisor {

/// Of the fullest stage.
MemoryBreakdown peakMemory(LayerCosts &costs, const Recipe &recipe);

} // namespace tpo::advisor
