// The flags with which commands describe links and groups.
#pragma once

#include "Command.h"
#include "tpo/Network/NcclLog.h"

namespace tpo {

/// Changes to a profile's network.
class LinkOptions {
public:
  explicit LinkOptions(llvm::cl::SubCommand &command);

  /// The profile's links at its link scale, as the flags change them.
  [[nodiscard]] network::Topology topologyOf(const Cluster &cluster) const;

  /// The first of the flags that was given, or null.
  [[nodiscard]] const TextOption *firstGiven() const;
  [[nodiscard]] bool givesLineRate() const { return !link.empty(); }
  [[nodiscard]] bool givesTransport() const { return !transport.empty(); }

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

/// An empty value, as from an unset shell variable, must not pass for a flag that was left out.
void requireValues(std::initializer_list<const TextOption *> options);

/// The profile called `name`, or without one, the built-in profile for the GPU that a log names.
Cluster requireClusterFor(llvm::StringRef name, llvm::StringRef gpu);
} // namespace tpo
