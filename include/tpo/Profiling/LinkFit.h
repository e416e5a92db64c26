#pragma once

#include "tpo/Network/LinkChanges.h"
#include "tpo/Network/NcclLog.h"
#include "tpo/Simulator/Cluster.h"

namespace tpo::profile {

struct LinkFitOptions {
  /// The profile to start from. Empty for the one of the logs' GPU.
  std::string base;
  network::LinkChanges changes;
  /// If the tests did not use them all.
  std::optional<int64_t> gpusPerNode;
};

/// A profile whose links are fitted to nccl-tests logs. Its functions throw `Error`.
struct LinkFit {
  LinkFit(network::Measurements logs, LinkFitOptions given);

  [[nodiscard]] bool spansNodes() const;
  /// The base has RDMA, but NCCL said that it used sockets, and no option says otherwise.
  [[nodiscard]] bool takesTcpFromLog() const;
  [[nodiscard]] std::string toYaml() const;

  network::Measurements measurements;
  LinkFitOptions options;
  Cluster cluster;
  /// The links of `cluster`, as the options change them.
  network::Topology base;
  network::Topology fitted;
};

/// "400 Gbit/s"
std::string formatLineRate(double gigabytesPerSecond);

} // namespace tpo::profile
