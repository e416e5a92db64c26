// The flags with which commands describe links and groups.
#pragma once

#include "Command.h"
#include "tpo/Network/LinkChanges.h"
#include "tpo/Network/NcclLog.h"

namespace tpo {

/// Changes to a profile's network.
class LinkOptions {
public:
  explicit LinkOptions(llvm::cl::SubCommand &command);

  [[nodiscard]] network::LinkChanges read() const;
  /// The profile's links at its link scale, as the flags change them.
  [[nodiscard]] network::Topology topologyOf(const Cluster &cluster) const {
    return read().applyTo(cluster.topology.scaled(cluster.linkScale));
  }

  /// The first of the flags that was given, or null.
  [[nodiscard]] const TextOption *firstGiven() const;

private:
  TextOption link, transport, nics, mtu, overlayBytes;
};

/// An operation, and the group that runs it.
class GroupOptions {
public:
  explicit GroupOptions(llvm::cl::SubCommand &command);

  /// What was given. Without --nodes, the ranks fill nodes of `gpusPerNode`.
  [[nodiscard]] network::LogHints read(int64_t gpusPerNode) const;

private:
  TextOption op, ranks, nodes;
};

} // namespace tpo
