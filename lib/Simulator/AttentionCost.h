#pragma once

#include "tpo/Simulator/StepCost.h"

namespace tpo {

/// Of attention or its gradient, on the sequences of the binding's window. Where those are not
/// known, they have the profile's typical length.
StepCost attentionCost(const Cluster &cluster, const plan::Binding &binding,
                       const plan::Step &step);

} // namespace tpo
