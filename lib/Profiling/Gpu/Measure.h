// The part of tpo-profile that needs a GPU. It times the first one that CUDA lists.
#pragma once

#include "tpo/Profiling/Algorithms.h"

namespace tpo::profile {

/// Throws if there is none.
Gpu queryGpu();

/// The forward GEMMs that `measureKernels` times.
std::set<GemmFamily> usualGemms();

/// Each fills in its part of `measured`, and shows its progress.
void measureKernels(Measurements &measured);
void measureAlgorithms(Measurements &measured, const std::set<GemmFamily> &families);
void measureOrdering(Measurements &measured);
void measurePeerLink(Measurements &measured);

} // namespace tpo::profile
