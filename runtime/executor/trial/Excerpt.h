#pragma once

#include "plan/Plan.h"

namespace tpo::runtime {

/// The plan of the same model with most of its repeated layers left out. It has the same functions,
/// variants and capacity, so a trial of it runs every step of `plan` at full size, in a fraction of
/// the time and memory. Empty if too few layers repeat.
std::optional<plan::Plan> excerptOf(const plan::Plan &plan);

} // namespace tpo::runtime
