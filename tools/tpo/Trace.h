#pragma once

#include "tpo/Simulator/Simulator.h"

namespace tpo {

/// A Chrome trace, for Perfetto, of one call of each function: a process for each rank, and a
/// thread for each lane.
std::string chromeTrace(const Cluster &cluster, const plan::Plan &plan,
                        std::span<const int64_t> shardRows);

} // namespace tpo
