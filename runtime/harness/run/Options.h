#pragma once

#include "tpo/tpo.h"

#include <limits>
#include <optional>
#include <string>
#include <vector>

namespace tpo::run {

struct Options {
  std::string planPath;
  tpo_device_t device = TPO_DEVICE_CPU;
  /// One entry for each time the flag was given.
  std::vector<std::string> lengths;
  std::vector<std::string> shards;
  std::vector<std::string> tokenIds;
  std::vector<std::string> labels;
  std::string lengthsFile;
  std::string tokenIdsFile;
  int64_t maxBatches = std::numeric_limits<int64_t>::max();
  bool truncate = false;
  bool check = false;
  bool json = false;
  uint64_t seed = 0;
  int64_t deadlineMillis = 0;
  std::string dumpFolder;
  std::string weightsPath;
  std::string targetsPath;
  std::string outputFolder;
  std::string tracePath;
};

} // namespace tpo::run
