#pragma once

#include "tpo/Simulator/MultiGemmCost.h"
#include "tpo/Simulator/Simulator.h"

#include "llvm/ADT/SmallVector.h"

#include <array>
#include <optional>

namespace tpo {

/// The device side of the simulation: each rank's lanes, and the SMs and the outgoing link that
/// they take turns on. Only under a fused kernel can a second kernel run.
class Timeline {
public:
  /// Plays the first `rankCount` of `tp` ranks. With one, it stands in for its own peers.
  Timeline(const Cluster &cluster, int tp, int rankCount)
      : sync(cluster.sync), fused(cluster.fused), tp(tp), ranks(rankCount) {}

  /// Runs `windowSteps` on every rank, after all that has run so far. `costs`
  /// holds each rank's steps in turn. Appends to `trace` if it is given.
  void play(std::span<const plan::Step> windowSteps, std::span<const StepCost> costs,
            std::vector<StepSpan> *trace);

  /// Has all ranks spend `micros` together, after all that has run so far. Returns when they start.
  double spend(double micros);

  /// When the last rank finishes; infinite after a deadlock.
  [[nodiscard]] double endMicros() const;

private:
  struct Lane {
    /// Position in `laneSteps`.
    size_t next = 0;
    double freeAt = 0;
  };

  /// A time that is not known yet is infinite, so it carries through `max` and sums.
  struct StepTimes {
    /// When its own rank lets it start.
    double readyAt;
    double endAt;
    /// For a stage of a multi-GEMM kernel, whose `endAt` waits for earlier stages too.
    double tilesEndAt = 0;
  };

  struct Rank {
    std::array<Lane, plan::maxLanes> lanes;
    std::vector<StepTimes> steps;
    std::span<const StepCost> costs;
    double linkFreeAt = 0;
    double smsFreeAt = 0;
    /// From a group's launch to the end of its last member.
    bool isInGroup = false;
    /// When the member that is running will end, unless more kernels run under it.
    std::optional<double> memberEndsAt;
    TilePool pool;
  };

  /// A signal step on the peer `distance` away.
  struct Sender {
    int distance;
    size_t step;
  };

  /// A lane whose next step has all it needs but the link or the SMs, or is a member about to end.
  struct Request {
    int rank;
    int lane;
    double at;
  };

  void findSenders();
  void fork(std::span<const StepCost> costs);
  void join();
  /// Runs every step that needs neither, then returns the earliest request for one.
  std::optional<Request> runUntilContended();
  bool runLane(int rank, int lane, std::optional<Request> &earliest);
  /// When the steps of other lanes that `step` comes after let it start.
  [[nodiscard]] double edgesReadyAt(const Rank &rank, size_t step) const;
  void runStage(Rank &rank, size_t step, double readyAt);
  void grant(const Request &request);
  /// Starts the member, or ends it if it is running.
  void advanceMember(Rank &rank, const StepCost &cost, double at);
  /// Returns when the kernel ends.
  double runUnderGroup(Rank &rank, const StepCost &cost, double at) const;
  [[nodiscard]] double peersReadyAt(int rank, size_t step) const;
  void finishStep(Rank &rank, int lane, double endAt);

  const SyncCosts &sync;
  const FusedCosts &fused;
  int tp;
  std::span<const plan::Step> steps;
  std::array<std::vector<size_t>, plan::maxLanes> laneSteps;
  /// For each wait, the signals it needs.
  std::vector<llvm::SmallVector<Sender, 1>> senders;
  std::vector<Rank> ranks;
  /// Kernels on a single lane never compete for the SMs.
  bool areSmsContended = false;
  bool isDeadlocked = false;
};

} // namespace tpo
