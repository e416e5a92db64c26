#pragma once

#include "device/Device.h"

namespace tpo::runtime {

/// Lanes are streams. Throws `Error` where there is no driver or no such GPU.
std::shared_ptr<Device> createCudaDevice(int ordinal);

} // namespace tpo::runtime
