#pragma once

#include "support/Posix.h"
#include "transport/ControlBlock.h"

namespace tpo::runtime {

/// A roster for ranks that share no memory. Each keeps a copy of every peer's notice, which a
/// thread brings up to date from `sockets`.
std::shared_ptr<Roster> createRelay(int rank, std::shared_ptr<ControlBlock> own,
                                    std::vector<Descriptor> sockets);

} // namespace tpo::runtime
