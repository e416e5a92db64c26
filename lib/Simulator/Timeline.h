#pragma once

#include "tpo/Simulator/Simulator.h"
#include "tpo/Simulator/StepCost.h"

#include "llvm/ADT/SmallVector.h"

#include <array>
#include <optional>

namespace tpo {

/// The device side of the simulation: each rank's lanes, and the SMs and the outgoing link that
/// they take turns on.
class Timeline {
public:
  /// Plays the first `rankCount` of `tp` ranks. With one, it stands in for its own peers.
  Timeline(const SyncCosts &sync, int tp, int rankCount) : sync(sync), tp(tp), ranks(rankCount) {}

  /// Runs `windowSteps` on every rank, after all that has run so far. `costs`
  /// holds each rank's steps in turn. Appends to `trace` if it is given.
  void play(std::span<const plan::Step> windowSteps, std::span<const StepCost> costs,
            std::vector<StepSpan> *trace);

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
  };

  struct Rank {
    std::array<Lane, plan::maxLanes> lanes;
    std::vector<StepTimes> steps;
    std::span<const StepCost> costs;
    double linkFreeAt = 0;
    double smsFreeAt = 0;
  };

  /// A signal step on the peer `distance` away.
  struct Sender {
    int distance;
    size_t step;
  };

  /// A lane whose next step has all it needs but the link or the SMs.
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
  void grant(const Request &request);
  [[nodiscard]] double peersReadyAt(int rank, size_t step) const;
  void finishStep(Rank &rank, int lane, double endAt);

  const SyncCosts &sync;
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
