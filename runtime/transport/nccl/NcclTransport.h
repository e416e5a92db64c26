#pragma once

#include "transport/Transport.h"
#include "transport/nccl/Nccl.h"

namespace tpo::runtime {

/// Moves rows by grouped sends and receives, which take any counts and leave the sums to the plan's
/// own kernels. All ranks call this together.
std::unique_ptr<Transport> createNcclTransport(const Bootstrap &bootstrap, bool isOneHost,
                                               const std::shared_ptr<Device> &device,
                                               std::unique_ptr<Communicator> communicator,
                                               int64_t arenaBytes);

} // namespace tpo::runtime
