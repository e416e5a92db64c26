#pragma once

#include "device/Device.h"

namespace tpo::runtime {

/// Runs each step as it is enqueued, on the calling thread: all lanes share one in-order queue.
std::shared_ptr<Device> createCpuDevice();

} // namespace tpo::runtime
