#pragma once

#include "llvm/Support/raw_ostream.h"

#include <map>
#include <optional>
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
  /// As a serial schedule runs it.
  double measuredMicros = 0;
  double predictedMicros = 0;
  /// By each way that the group has: NCCL's own, and as an overlapped schedule copies rows.
  std::optional<double> ncclMicros;
  std::optional<double> peerMicros;
  /// NCCL's reduce-scatter of the same size.
  std::optional<double> ncclScatterMicros;
};

/// What an overlapped schedule pays however few rows it moves.
struct SmallCosts {
  /// One more copy to one peer.
  double copyMicros = 0;
  /// Every rank raises a ready flag for each peer, and a kernel polls for theirs.
  double flagRoundMicros = 0;
};

struct Report {
  void printText(llvm::raw_ostream &out) const;
  void printJson(llvm::raw_ostream &out) const;
  /// Null if all are right.
  [[nodiscard]] const PlanRow *firstWrong() const;

  [[nodiscard]] bool hasPassed() const { return error.empty() && !firstWrong() && !isTrialWrong; }

  /// Why it is incomplete, if it is. It then has no text form.
  std::string error;
  /// Releases, options and variables, by name.
  std::map<std::string, std::string> setting;
  int ranks = 0;
  /// Otherwise the times are not those that the profile predicts.
  bool hasOwnGpus = false;
  std::string device;
  std::string model;
  std::string cluster;
  std::string transport;
  std::string warning;
  std::vector<PlanRow> plans;
  /// At the batches' sizes, and at rising ones for the profile.
  std::vector<LinkRow> links;
  std::vector<LinkRow> sweep;
  std::optional<SmallCosts> smallCosts;
  /// See tpo_executable_info_t. It is of the `auto` plan.
  std::string trial;
  std::string trialWarning;
  bool isTrialWrong = false;
  /// YAML.
  std::string profile;
};

} // namespace tpo::selftest
