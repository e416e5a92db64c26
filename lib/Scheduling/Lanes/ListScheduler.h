#pragma once

#include "plan/Binding.h"
#include "plan/fusion/Fusion.h"
#include "tpo/Simulator/Cluster.h"

#include "llvm/ADT/SmallVector.h"

namespace tpo {

/// Sends and signals run here, beside the kernels.
constexpr int transferLane = 1;
/// With several blocks, waits and the kernels next to transfers run here. They still take turns
/// with the GEMMs for the SMs, but their waits no longer hold the GEMMs up. So do the waits that
/// become a fused group's in-kernel waits.
constexpr int rowLane = 2;

/// Which of several ready steps goes first. No one rule suits every region and size.
struct Priorities {
  /// Gives the next GEMM to the lowest block, instead of the block that is nearest to a transfer.
  bool finishBlocksFirst = false;
  /// Gives the link to the earliest collective, instead of the lowest block.
  bool finishCollectivesFirst = false;
};

struct Order {
  /// Every step, in the order to enqueue it.
  std::vector<int> steps;
  /// Pairs of a reduce and the GEMM that it is meant to precede, but only just. Nothing holds the
  /// GEMM back, so a reduce that is a little late would wait for all of it, and its send too.
  std::vector<std::pair<int, int>> races;

  bool operator<(const Order &other) const {
    return std::tie(steps, races) < std::tie(other.steps, other.races);
  }
};

/// Orders a variant's steps greedily, on one rank whose peers are taken to keep pace with it.
class ListScheduler {
public:
  /// Reads the steps' `after` edges as the complete dependence graph, and times them on `binding`.
  ListScheduler(const Cluster &cluster, const plan::Binding &binding);

  [[nodiscard]] int laneOf(int step) const { return tasks[step].lane; }

  /// A wait comes after this rank's own matching signal, so
  /// the order cannot deadlock even where the lanes share one hardware queue. The members of a
  /// fused group stay together on their lane.
  [[nodiscard]] Order order(Priorities priorities) const;

private:
  enum class Kind : uint8_t { Kernel, Send, Signal, Wait };

  struct Task {
    Kind kind = Kind::Kernel;
    int lane = plan::computeLane;
    /// What it takes turns on: the SMs, which go by `computeLane`, or the link.
    int resource = plan::computeLane;
    /// Its block's turn. Attention's gradient takes the last block first.
    int block = 0;
    double micros = 0;
    /// Compute from its start until it has fed a send, as it would be for the first block. Infinite
    /// for a kernel that feeds none.
    double microsToSend = 0;
    /// Whether it feeds a send with no GEMM on the way, as a reduce does.
    bool isShort = false;
    /// Whether it is a GEMM that leaves no room on the SMs for another kernel.
    bool fillsSms = false;
    /// Whether the next step is a member of the same fused group.
    bool precedesMember = false;
    llvm::SmallVector<int, 4> predecessors;
    llvm::SmallVector<int, 4> successors;
  };

  class Run;

  void connect(const plan::Variant &variant, int tp);
  void addEdge(int earlier, int later);
  void keepTogether(const plan::FusedGroup &group);

  std::vector<Task> tasks;
  double eventMicros;
  /// How late a batch of copies may be. A reduce with less slack may lose against the next GEMM.
  double safeSlackMicros;
};

} // namespace tpo
