// How ranks reach each other's memory. All of it acts on the current device, as `Device` says.
#pragma once

#include "device/Device.h"

namespace tpo::runtime::cuda {

DeviceId idOf(int ordinal);
void enablePeerAccess(const DeviceId &peer);
SharedMemory allocateShared(int64_t bytes);
Memory mapShared(const MemoryHandle &handle);
Memory pin(Memory pages, int64_t bytes);

} // namespace tpo::runtime::cuda
