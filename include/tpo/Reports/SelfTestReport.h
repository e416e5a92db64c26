#pragma once

#include "llvm/Support/raw_ostream.h"

#include <string>
#include <vector>

namespace tpo::selftest {

/// One plan on one token count. Each figure is the worst over the ranks.
struct PlanRow {
  std::string strategy;
  int64_t tokens = 0;
  /// Of one layer.
  double measuredMicros = 0;
  double predictedMicros = 0;
  double hostMicros = 0;
  double relativeError = 0;
  bool isRight = false;
};

/// An all-gather with nothing beside it.
struct LinkRow {
  /// Of all ranks' rows together, as nccl-tests counts them.
  int64_t bytes = 0;
  double measuredMicros = 0;
  double predictedMicros = 0;
};

struct Report {
  void printText(llvm::raw_ostream &out) const;
  void printJson(llvm::raw_ostream &out) const;
  /// Null if all are right.
  [[nodiscard]] const PlanRow *firstWrong() const;

  int ranks = 0;
  /// Otherwise the times are not those that the profile predicts.
  bool hasOwnGpus = false;
  std::string device;
  std::string model;
  std::string cluster;
  std::string transport;
  std::vector<PlanRow> plans;
  std::vector<LinkRow> links;
};

} // namespace tpo::selftest
