#pragma once

#include "plan/Plan.h"

#include <optional>

namespace tpo::bench {

enum class Span {
  /// A plan's only region, or the one between its first two attentions.
  Region,
  /// That region and the attention after it, which is the work of one layer in a deep model.
  Layer,
  /// That attention alone.
  Attention,
};

/// The plan at `path`, cut down to `repeats` runs of `span` and, in training, as many of its
/// gradient. Function 0 is the forward region. Steps, buffers and offsets stay as they were
/// compiled. The reference graph is still the whole model's, so it cannot check the result.
plan::Plan loadRegion(const std::string &path, int repeats, Span span = Span::Region);

/// The same for a layer of the plan's flow, if it has one. It takes only the token counts that the
/// flow serves.
std::optional<plan::Plan> loadFlowingLayer(const std::string &path, int repeats);

/// Such as "pipelined 1:3:3:1".
std::string describeSchedule(const plan::Plan &region, int64_t tokens);

/// In a function's variant for the most tokens.
std::vector<plan::Launch> launchesOf(const plan::Kernel &kernel, const plan::Function &function);

} // namespace tpo::bench
