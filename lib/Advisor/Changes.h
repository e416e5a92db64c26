#pragma once

#include "tpo/Advisor/Advice.h"

namespace tpo::advisor {

/// The best few recipes that lie one decision away from the job's, whose estimate is `current`.
std::vector<Change> findChanges(Estimator &estimator, const Estimate &current);

} // namespace tpo::advisor
