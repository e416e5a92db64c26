// The report's charts, each with its legend.
#pragma once

#include "Markup.h"
#include "tpo/Advisor/Advice.h"

namespace tpo::html {

/// On one time axis.
Markup timelineChart(llvm::ArrayRef<advisor::LayerTimeline> timelines);

/// `points` are of one TP size, by rising tokens. Only `methods` are drawn.
Markup gainChart(llvm::ArrayRef<advisor::SweepPoint> points,
                 llvm::ArrayRef<advisor::Overlap> methods, int64_t jobTokens);

/// A bar for each part that is not zero, below one for their sum. A `limit` is marked on that.
Markup partsChart(const std::string &label, std::vector<advisor::Part> parts,
                  std::string (*format)(double), std::optional<double> limit = std::nullopt);

} // namespace tpo::html
