#pragma once

#include "plan/Plan.h"

namespace tpo::plan {

/// The oldest format that can hold the plan, so that older releases read all that they can run.
int oldestVersionFor(const Plan &plan);

} // namespace tpo::plan
