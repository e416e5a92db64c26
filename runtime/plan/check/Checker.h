// Proves a bound schedule free of deadlock and races, with every row produced exactly once. It
// knows what steps mean, and nothing about how the compiler arrives at them.
#pragma once

#include "plan/Plan.h"
#include "plan/validate/Fault.h"

#include <optional>
#include <span>

namespace tpo::plan {

/// Checks every function on one batch, given as the rows that each rank owns.
/// The plan must have passed `validate`. Does not throw.
std::optional<Fault> checkBatch(const Plan &plan, std::span<const int64_t> shardRows);

/// Proves each variant right for all batches. Where that fails, it checks the variant on the
/// batches most likely to break it: full, uneven, smallest, with empty shards, and with all rows on
/// one rank. The plan must have passed `validate`. Does not throw.
std::optional<Fault> checkPlan(const Plan &plan);

} // namespace tpo::plan
