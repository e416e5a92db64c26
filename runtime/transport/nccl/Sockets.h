#pragma once

#include "support/Posix.h"
#include "transport/Bootstrap.h"

namespace tpo::runtime {

/// Whether NCCL_SOCKET_IFNAME's `pattern` admits an interface: a list of prefixes, or after "=" of
/// whole names, which a leading "^" negates.
bool admitsInterface(std::string_view pattern, std::string_view name);

/// A TCP connection to each other rank, by rank. Ranks listen only inside this call, and let in
/// only those who know a token from the bootstrap. They use loopback if all are on one host, and
/// otherwise the interface that NCCL's own start-up uses.
std::vector<Descriptor> connectSockets(const Bootstrap &bootstrap, bool isOneHost);

/// Both return false if the connection has ended, or has stood still for seconds.
bool sendAll(const Descriptor &socket, const void *data, size_t bytes);
bool receiveAll(const Descriptor &socket, void *data, size_t bytes);

} // namespace tpo::runtime
