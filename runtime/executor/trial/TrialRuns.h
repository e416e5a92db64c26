#pragma once

#include "executor/Executable.h"
#include "executor/trial/Verdict.h"

namespace tpo::runtime {

struct TrialOptions {
  bool comparesResults = false;
  bool comparesTimes = false;
  /// See `LinkReport`. With 0, no earlier verdict is taken, and none is kept.
  uint64_t requestDigest = 0;
  uint64_t machineDigest = 0;
};

/// Runs an excerpt of `plan` and of its serial schedule on made-up batches. All ranks call this
/// together, within `Group::runTrial`, and get the same result. Throws `Error`.
TrialResult compareSchedules(const plan::Plan &plan, const std::shared_ptr<Group> &group,
                             const TrialOptions &options);

} // namespace tpo::runtime
