#pragma once

#include "plan/Operands.h"
#include "plan/Window.h"
#include "plan/check/Ordering.h"

namespace tpo::plan::check {

/// What a send or a collective copies to which peers.
struct Delivery {
  int source = 0;
  int destination = 0;
  /// Empty for any other step.
  std::vector<int> peers;
};

/// Checks one variant on any number of windows. Throws `Violation`.
class VariantChecker {
public:
  /// Checks for deadlock, which does not depend on the window.
  VariantChecker(const Plan &plan, const Function &function, const Variant &variant);

  /// Tries to prove from one rank's replay that `checkWindow` would pass on every window. False
  /// means only that there is no such proof. Does not throw.
  [[nodiscard]] bool passesEveryWindow() const;
  /// Replays one call on every rank's memory.
  void checkWindow(const Window &window) const;
  /// Calls before and after this one use the shared arena in their own way, so whatever a rank
  /// writes to a peer must land while that peer is in this call.
  void checkCallBoundaries() const;
  /// See `requireWholeGradients`.
  void checkGradients() const;
  /// See `requireCountedReads`.
  void checkRowCounts() const;

private:
  class PieceTable;
  class Replay;

  const Plan &plan;
  const Function &function;
  const Variant &variant;
  const Ordering ordering;
  /// By step.
  std::vector<Operands> operands;
  std::vector<Delivery> deliveries;
};

} // namespace tpo::plan::check
