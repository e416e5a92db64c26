// The part of tpo-profile that needs a GPU. It times the first one that CUDA lists.
#pragma once

#include "Measurements.h"

namespace tpo::profile {

/// Throws if there is none.
Gpu queryGpu();

/// Each fills in its part of `measured`, and shows its progress.
void measureKernels(Measurements &measured);
void measureOrdering(Measurements &measured);
void measurePeerLink(Measurements &measured);

} // namespace tpo::profile
