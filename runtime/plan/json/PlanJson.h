// Plans as text. docs/plan-format.md describes the format.
#pragma once

#include "plan/Plan.h"

#include <string>
#include <string_view>

namespace tpo::plan {

constexpr const char *formatName = "tpo-plan";
/// What this build writes. It also reads every earlier version.
constexpr int formatVersion = 4;

/// One step, buffer, weight or call to a line. `parsePlan` gives back an equal plan.
std::string toJson(const Plan &plan);

/// Reads a plan, then runs `validate` and `checkPlan` on it. Throws `Error`.
Plan parsePlan(std::string_view json);

/// `parsePlan` on a file, with the path in every message.
Plan loadPlan(const std::string &path);

} // namespace tpo::plan
