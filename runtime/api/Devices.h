#pragma once

#include "device/Device.h"
#include "tpo/tpo.h"

namespace tpo::runtime {

/// Throws `Error` where this build or this machine lacks the device.
std::shared_ptr<Device> createDevice(tpo_device_t kind, int cudaOrdinal);

} // namespace tpo::runtime
