#pragma once

#include "transport/Connect.h"

namespace tpo::runtime {

/// `connectGroup` within the options' deadline.
///
/// Neither the engine's all-gather nor NCCL's start-up can be stopped, so they run on another
/// thread. If the deadline passes, that thread is left to finish its present call and clean up.
/// `createDevice` runs on the caller's.
Connection startGroup(const tpo_group_options_t &options,
                      const std::function<std::shared_ptr<Device>()> &createDevice,
                      const Surroundings &surroundings);

} // namespace tpo::runtime
