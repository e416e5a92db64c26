#pragma once

#include "tpo/Reports/SelfTestReport.h"
#include "tpo/SelfTest/Job.h"

namespace tpo::selftest {

struct Options {
  /// Empty for one that is small enough for a CPU.
  std::string model;
  /// Empty for the profile of the GPU.
  std::string cluster;
  tpo_device_t device = TPO_DEVICE_CUDA;
  tpo_transport_t transport = TPO_TRANSPORT_AUTO;
  std::vector<int64_t> tokenCounts;
  /// Timings of which each figure is the median.
  int rounds = 1;
};

/// Checks and times every strategy. All ranks call it alike. Throws `Error`.
Report testJob(Job &job, const Options &options);

} // namespace tpo::selftest
