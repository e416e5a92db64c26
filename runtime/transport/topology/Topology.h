#pragma once

#include "transport/Bootstrap.h"
#include "transport/topology/Nvml.h"

namespace tpo::runtime {

/// What lies between two GPUs of one host, nearest first, as `nvidia-smi topo -m` tells them apart.
enum class Path : int32_t { SameGpu, NvLink, Switch, Switches, HostBridge, Sockets, Unknown };

/// A GPU's name in NVML, such as "GPU-01234567-89ab-cdef-0123-456789abcdef".
std::string nvmlNameOf(const DeviceId &gpu);

/// `Unknown` without NVML, or for a GPU that it does not see, as in a container.
Path findPath(const Nvml *nvml, const DeviceId &from, const DeviceId &to);

/// The furthest path over which NCCL_P2P_DISABLE and NCCL_P2P_LEVEL allow peer access, if either
/// says so.
std::optional<Path> readPeerAccessLimit();

/// How a group's GPUs are joined. It is the same on all ranks.
struct Topology {
  /// All ranks call this together. NVML is loaded only if one host has two of the GPUs.
  static Topology find(const Bootstrap &bootstrap, std::span<const Place> places,
                       const Nvml *(*findNvml)());

  /// Why NCCL would not let these GPUs write to each other, if it would not.
  [[nodiscard]] std::optional<std::string> whyNoPeerAccess() const;
  /// For a person. Empty if the ranks share one GPU.
  [[nodiscard]] std::string describe() const;
  /// What `tpo compile --links` takes.
  [[nodiscard]] std::string linksFlag(bool isOverNccl) const;
  /// Where its settings forbid that, NCCL goes through the host's memory.
  [[nodiscard]] bool usesNvLink(bool isOverNccl) const {
    return furthest == Path::NvLink && !(isOverNccl && limit == Path::SameGpu);
  }

  /// Between any two ranks of one host.
  Path furthest = Path::SameGpu;
  /// The strictest rank's `readPeerAccessLimit`.
  std::optional<Path> limit;
  int hosts = 1;
  /// On the fullest.
  int ranksPerHost = 1;
};

} // namespace tpo::runtime
