#pragma once

#include "support/Error.h"
#include "tpo/Network/Topology.h"

namespace tpo::network {

/// Nodes of eight GPUs that each move 400 GB/s to a peer, and 50 GB/s of payload through a NIC.
inline Topology rdmaCluster() {
  Topology topology{8, {NodeLink::Kind::NvLink, 400, 5, 1}, Nics::usual(Nics::Kind::InfiniBand, 1)};
  topology.nics.perNode = 8;
  topology.nics.efficiency = 1;
  topology.nics.lineGigabytesPerSecond = 50 / topology.nics.payloadShare();
  return topology;
}

/// The same nodes on 2.5 Gbit/s Ethernet.
inline Topology ethernetCluster() {
  Topology topology = rdmaCluster();
  topology.nics = Nics::usual(Nics::Kind::Tcp, 2.5 / 8);
  return topology;
}

template <typename Action>
std::string refusalOf(Action action) {
  try {
    action();
  } catch (const Error &error) {
    return error.what();
  }
  return "accepted";
}

} // namespace tpo::network
