#pragma once

#include "core/Transport.h"
#include "tpo/tpo.h"

#include <functional>

namespace tpo::runtime {

/// Joins ranks that are threads of one process, and that copy straight into each other's memory.
///
/// Every rank calls this together. If `createDevice` or an allocation fails on one rank, it throws
/// on all of them, so none is left waiting.
std::unique_ptr<Transport>
connectPeers(const tpo_group_options_t &options,
             const std::function<std::shared_ptr<Device>()> &createDevice);

} // namespace tpo::runtime
