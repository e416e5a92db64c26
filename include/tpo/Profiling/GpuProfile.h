#pragma once

#include "tpo/Profiling/Measurements.h"
#include "tpo/Simulator/Cluster.h"

namespace tpo::profile {

struct GpuProfile {
  Measurements measured;
  Cluster base;
  /// As YAML.
  std::string text;
  /// What the compiler reads from `text`, whose figures are rounded.
  Cluster fitted;
};

/// Times the first GPU, and fits a profile called `name` to it. An empty `base` stands for the
/// built-in profile of that GPU. cuBLASLt's algorithms are chosen for the GEMMs of the plans at
/// `planPaths`, or for the usual ones. Throws `Error`.
GpuProfile profileGpu(const std::string &base, const std::vector<std::string> &planPaths,
                      const std::string &name);

} // namespace tpo::profile
