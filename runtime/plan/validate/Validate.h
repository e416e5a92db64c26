#pragma once

#include "plan/Plan.h"
#include "plan/validate/Fault.h"

namespace tpo::plan {

/// Enforces the rules that hold for every batch: limits, indices, shapes and memory layout. No
/// binding of a plan that passes goes out of bounds. Throws `FaultError` for the first rule broken.
///
/// Whether the ranks agree in time is the checker's question; see Checker.h.
void validate(const Plan &plan);

} // namespace tpo::plan
