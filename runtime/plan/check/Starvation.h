#pragma once

#include "plan/check/Ordering.h"

namespace tpo::plan::check {

/// Throws `Violation` if a fused kernel can spin at a gate while it holds the SMs that the work
/// behind that gate needs.
void requireSpareSms(const Variant &variant, const Ordering &ordering);

} // namespace tpo::plan::check
