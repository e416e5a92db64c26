// Chrome traces, for Perfetto, of simulated runs.
#pragma once

#include "tpo/Advisor/Estimate.h"
#include "tpo/Simulator/Simulator.h"

namespace tpo {

/// One call of each function of the program that serves the batch, with a process for each rank.
std::string chromeTrace(const Cluster &cluster, const plan::Plan &plan,
                        std::span<const int64_t> shardRows,
                        std::span<const int32_t> sequenceStarts = {});

/// A layer of the estimator's job with overlap off, and with each method that the job can use.
std::vector<advisor::LayerTimeline> compareTimelines(advisor::Estimator &estimator);

/// Those timelines, with a process for each.
std::string chromeTrace(advisor::Estimator &estimator);

} // namespace tpo
