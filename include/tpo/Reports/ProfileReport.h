#pragma once

#include "tpo/Profiling/Measurements.h"
#include "tpo/Simulator/Cluster.h"

#include <ostream>

namespace tpo::profile {

/// Sets the predictions of the base and of the new profile beside the measurements.
struct Report {
  const Measurements &measured;
  const Cluster &base;
  /// Its name is the path of its file.
  const Cluster &fitted;

  void printText(std::ostream &out) const;
  /// With every sample.
  void printJson(std::ostream &out) const;
};

} // namespace tpo::profile
