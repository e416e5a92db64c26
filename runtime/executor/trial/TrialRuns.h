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

struct TrialResult {
  TrialVerdict verdict;
  /// Another run might then find more memory, and try more.
  bool lackedMemory = false;
};

/// Whether `allocate` finds the memory on every rank. All ranks call this together.
bool fitsOnAllRanks(Group &group, const std::function<void()> &allocate);

/// Runs both executables of `plan` on made-up batches. All ranks call this together, within
/// `Group::runTrial`, and get the same result. Throws `Error`.
TrialResult compareSchedules(const plan::Plan &plan, Group &group, Executable &planned,
                             Executable &serial, const TrialOptions &options);

} // namespace tpo::runtime
