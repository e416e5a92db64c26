#pragma once

#include "harness/run/Options.h"

#include <iosfwd>

namespace tpo::run {

/// Runs every rank of a plan in this process, and reports to `out`. Returns a description of the
/// first batch that failed its check, if one did. Throws `Error`.
std::optional<std::string> runPlan(const Options &options, std::ostream &out);

} // namespace tpo::run
