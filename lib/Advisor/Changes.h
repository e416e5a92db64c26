#pragma once

#include "tpo/Advisor/Advice.h"

namespace tpo::advisor {

/// The best few recipes that lie one decision away from the job's, whose estimate is `current`. TP
/// with the sharding, recompute and micro-batch that suit it counts as one. None has a gain that is
/// only promised.
std::vector<Change> findChanges(Estimator &estimator, const Estimate &current);

} // namespace tpo::advisor
