#pragma once

#include "plan/Step.h"

#include "llvm/ADT/ArrayRef.h"
#include "llvm/ADT/DenseMap.h"

#include <vector>

namespace tpo {

/// Which steps of a variant are sure to have ended when another starts, on this rank and on its
/// peers. All ranks run the same steps, so one rank's vector clocks, rotated, serve for all.
class HappensBefore {
public:
  explicit HappensBefore(int tp);

  /// Takes the steps in the variant's order. A wait learns only from signals listed before it.
  void append(const plan::Step &step);

  /// Whether step `first`, on the rank `distance` away, ends before step `second` starts here.
  [[nodiscard]] bool precedes(int first, int distance, int second) const;
  /// Whether `step`, on the rank `distance` away, ends before whatever `lane` runs next.
  [[nodiscard]] bool precedesNext(int step, int distance, int lane) const;
  /// The step with which the peer `distance` away raises `flag` for this rank, or -1.
  [[nodiscard]] int signalOf(int flag, int distance) const;

private:
  /// For each distance and lane, the last step known to have ended, or -1.
  using Clock = llvm::MutableArrayRef<int>;

  [[nodiscard]] Clock clockOf(std::vector<int> &clocks, int index) const;
  [[nodiscard]] size_t slot(int distance, int lane) const;
  void merge(Clock clock, llvm::ArrayRef<int> peer, int distance) const;

  int tp;
  size_t clockSize;
  std::vector<int> lanes;
  /// A clock for each step, or each lane, back to back: the search makes millions.
  std::vector<int> starts;
  std::vector<int> ends;
  std::vector<int> laneEnds;
  llvm::DenseMap<std::pair<int, int>, int> signals;
};

} // namespace tpo
