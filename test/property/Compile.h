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
};

/// Throws `Error` with the compiler's errors. Its remarks are added to `remarks`.
plan::Plan compile(const Job &job, std::string *remarks = nullptr);

} // namespace tpo::property
