#pragma once

#include "plan/Operands.h"
#include "plan/check/Ordering.h"

#include <span>

namespace tpo::plan::check {

/// Throws `Violation` unless the steps that add to one gradient are ordered, and take all rows
/// equally often. That does not depend on the batch. `operands` has an entry for each step.
void requireWholeGradients(const Variant &variant, int tp, const Ordering &ordering,
                           std::span<const Operands> operands);

} // namespace tpo::plan::check
