#include "tpo/Network/LinkChanges.h"

namespace tpo::network {

/// 100 Gbit/s. A slower link is taken to have no RDMA, unless the user says so.
constexpr double slowestRdmaGigabytesPerSecond = 12.5;

Topology LinkChanges::applyTo(Topology topology) const {
  if (*this == LinkChanges())
    return topology;

  // What was measured between nodes was measured on another network.
  std::erase_if(topology.curves, [](const Curve &curve) { return curve.group.nodes > 1; });
  Nics &nics = topology.nics;
  Nics::Kind usualKind = nics.kind;
  if (lineGigabytesPerSecond) {
    nics.lineGigabytesPerSecond = *lineGigabytesPerSecond;
    nics.efficiency = Nics::usual(nics.kind, nics.lineGigabytesPerSecond).efficiency;
    if (nics.lineGigabytesPerSecond < slowestRdmaGigabytesPerSecond)
      usualKind = Nics::Kind::Tcp;
  }
  if (const Nics::Kind newKind = kind.value_or(usualKind); newKind != nics.kind) {
    const int64_t perNode = newKind == Nics::Kind::Tcp ? topology.hostsPerNode() : nics.perNode;
    nics = Nics::usual(newKind, nics.lineGigabytesPerSecond);
    nics.perNode = perNode;
  }
  if (nicsPerHost)
    nics.perNode = *nicsPerHost * topology.hostsPerNode();
  nics.mtuBytes = mtuBytes.value_or(nics.mtuBytes);
  nics.overlayBytes = overlayBytes.value_or(nics.overlayBytes);
  return topology;
}

} // namespace tpo::network
