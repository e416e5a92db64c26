#pragma once

#include "tpo/Reports/SelfTestReport.h"
#include "tpo/SelfTest/Job.h"

#include <functional>

namespace tpo::selftest {

struct Options {
  /// Empty for a made-up one that suits the device and the number of ranks.
  std::string model;
  /// Empty for the profile of the GPU.
  std::string cluster;
  tpo_device_t device = TPO_DEVICE_CUDA;
  tpo_transport_t transport = TPO_TRANSPORT_AUTO;
  std::vector<int64_t> tokenCounts;
  /// Timings of which each figure is the median.
  int rounds = 1;
  int64_t deadlineSeconds = 0;
};

/// Checks and times every strategy, and fills in `report` as it goes. `onStage` hears of each stage
/// as that begins. All ranks call it alike. Throws `Error`.
void testJob(Job &job, const Options &options, Report &report,
             const std::function<void(const std::string &)> &onStage);

} // namespace tpo::selftest
