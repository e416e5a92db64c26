#pragma once

#include "plan/Plan.h"

namespace tpo::plan {

/// Whether every row that a step touches in a full batch, even or on one rank, lies in its arena or
/// its tensor. It shares no logic with validation.
bool staysInBuffers(const Plan &plan);

} // namespace tpo::plan
