// The compiler as one call. It keeps MLIR's headers out of the tests.
#pragma once

#include "plan/Plan.h"

namespace tpo::property {

struct Job {
  /// MLIR text.
  std::string graph;
  int tp = 1;
  int64_t maxTokens = 1;
  std::string cluster;
  std::string strategy;
  /// If not empty, every region's `tpo.schedules`, as a user would set it.
  std::string schedules;
  bool isSequenceParallel = true;
  bool isTraining = false;
  /// For training: none, selective or full.
  std::string recompute = "none";
  bool regathers = false;
  /// Whether a flow serves every batch. Otherwise only a job that sets no schedules may get one.
  bool flows = false;
  /// Plants a bug in the compiler: variants of these strategies lose the edges between their lanes.
  std::vector<std::string> spoiledStrategies;
};

/// Throws `Error` with the compiler's errors. Its remarks and warnings are added to `remarks`.
/// Without that a warning is an error, so that no test passes on a dropped candidate.
plan::Plan compile(const Job &job, std::string *remarks = nullptr);

} // namespace tpo::property
