#pragma once

#include "bench/ranks/MirroredRank.h"
#include "bench/ranks/Region.h"
#include "transport/mirror/MirrorTransport.h"

namespace tpo::bench {

/// Emulates a cluster's link with host copies as its clock. The host link's rate drifts, so the
/// pace follows what it has done lately.
class PacedLink {
public:
  /// A launch describes its batch to the GPU once, however many regions follow.
  static constexpr int callsPerLaunch = 2;

  PacedLink(harness::Backend &backend, const Cluster &cluster);
  PacedLink(const PacedLink &) = delete;
  PacedLink &operator=(const PacedLink &) = delete;

  /// A rank for each plan's region. They must not outlive the link, and share one group size.
  MirroredRanks connect(const std::map<std::string, std::string> &plans, Span span = Span::Region);
  std::unique_ptr<MirroredRank> connect(plan::Plan plan);
  /// A rank's transport alone.
  std::unique_ptr<runtime::Transport> transportFor(std::shared_ptr<runtime::Device> device,
                                                   const plan::Plan &plan);

  /// Makes the peer link, and not NCCL, this many times slower than the cluster's.
  void slowDown(double factor) { pace.linkBytesPerMicro /= factor; }
  /// Of the launches that follow. It starts as the cluster's own.
  void setHarsh(bool isHarsh);

  /// Runs `trials`, and sets the pace anew before each round.
  std::map<std::string, Measurement> run(Stopwatch &trials, int rounds);
  /// The rates that the latest run achieved.
  [[nodiscard]] Json rates() const;

private:
  double betweenKernels(int64_t bytes, int repeats);
  void calibrate();
  /// The link rate that the clock gives now, as a share of the intended one.
  double accuracy();

  harness::Backend &backend;
  const Cluster cluster;
  cudaStream_t stream;
  HostLink clock;
  runtime::Pace pace;
  harness::Buffer row;
  Stopwatch stopwatch;
  int groupSize = 0;
  std::vector<double> latestRates;
  std::vector<double> latestOverheads;
  std::vector<double> accuracies;
};

} // namespace tpo::bench
