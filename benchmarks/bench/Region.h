#pragma once

#include "plan/Plan.h"

namespace tpo::bench {

/// The plan at `path`, cut down to `calls` calls of its only region, or of the one between its
/// first two attentions. The region's steps, buffers and offsets stay as they were compiled. The
/// reference graph is still the whole model's, so it cannot check the result.
plan::Plan loadRegion(const std::string &path, int calls);

/// Such as "pipelined 1:3:3:1".
std::string describeSchedule(const plan::Plan &region, int64_t tokens);

} // namespace tpo::bench
