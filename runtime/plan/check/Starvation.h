#pragma once

#include "plan/check/Ordering.h"

namespace tpo::plan::check {

/// Throws `Violation` if a fused kernel can spin in a wait while it holds the SMs that the awaited
/// work needs.
void requireSpareSms(const Variant &variant, const Ordering &ordering);

} // namespace tpo::plan::check
