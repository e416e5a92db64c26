#pragma once

#include "plan/check/VariantChecker.h"

namespace tpo::plan::check {

/// A launch with a row count may leave any of its rows unwritten, so only a launch with the same
/// rows and the same count may read what it writes. Throws `Violation`.
void requireCountedReads(const Variant &variant, int tp, std::span<const Operands> operands,
                         std::span<const Delivery> deliveries);

} // namespace tpo::plan::check
