#pragma once

#include "api/Handles.h"
#include "harness/RankTensors.h"
#include "harness/check/Compare.h"
#include "tpo/Reports/SelfTestReport.h"
#include "tpo/Simulator/Cluster.h"
#include "transport/Bootstrap.h"

namespace tpo::selftest {

/// One rank's part in checking and timing plans of one model. All ranks make the same calls, which
/// throw `Error`.
class Runs {
public:
  /// `options` must outlive it.
  Runs(const tpo_group_options_t &options, Cluster cluster, int rounds);

  [[nodiscard]] tpo_group_info_t info() const;
  /// One row for each token count.
  std::vector<PlanRow> run(const std::shared_ptr<const plan::Plan> &plan,
                           const std::string &strategy, std::span<const int64_t> tokenCounts);
  /// What a new executable's trial makes of the plan here, whatever an earlier one did.
  runtime::TrialVerdict tryAfresh(const std::shared_ptr<const plan::Plan> &plan);

  // These two come before any plan runs.
  LinkRow timeAllGather(int64_t bytes);
  /// Empty without ready flags.
  std::optional<SmallCosts> timeSmallTransfers();

private:
  struct Loaded;

  /// The same on every rank.
  [[nodiscard]] double worst(double own) const;
  /// The slowest rank's median.
  double typical(const std::function<double()> &time) const;
  harness::Comparison check(Loaded &loaded, const harness::Batch &batch);
  void time(Loaded &loaded, const harness::Batch &batch, PlanRow &row);
  void finish();

  const runtime::Bootstrap bootstrap;
  const Cluster cluster;
  const int rounds;
  const std::unique_ptr<harness::Backend> backend;
  std::unique_ptr<tpo_group_t, decltype(&tpo_group_destroy)> group{nullptr, tpo_group_destroy};
  /// The unsharded model's results, by the batch's number.
  std::map<int64_t, std::vector<harness::HostMatrix>> references;
};

} // namespace tpo::selftest
