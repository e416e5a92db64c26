#pragma once

#include "transport/Transport.h"
#include "transport/nccl/Communicator.h"

namespace tpo::runtime {

/// Moves rows by NCCL's collectives, and by its grouped sends and receives. `sms` is what its
/// kernels take. All ranks call this together.
std::unique_ptr<Transport> createNcclTransport(const Bootstrap &bootstrap, bool isOneHost,
                                               const std::shared_ptr<Device> &device,
                                               std::shared_ptr<Communicator> communicator, int sms,
                                               int64_t arenaBytes);

/// The same on the arena and under the watchdog of `host`, which must outlive it.
std::unique_ptr<Transport> createNcclBeside(Transport &host, const std::shared_ptr<Device> &device,
                                            std::shared_ptr<Communicator> communicator, int sms);

} // namespace tpo::runtime
