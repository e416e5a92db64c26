#pragma once

#include "tpo/Reports/SelfTestReport.h"
#include "tpo/Simulator/Cluster.h"

namespace tpo::selftest {

/// The YAML of `cluster` with the links that `report` has measured.
std::string profileFrom(const Report &report, Cluster cluster);

} // namespace tpo::selftest
