#pragma once

#include "Lanes.h"
#include "ListScheduler.h"

#include <limits>

namespace tpo {

/// Lists the steps of `variant` in `order`, less the edges, waits and signals that others imply.
LaneAssignment followOrder(const CostModel &model, const plan::Variant &variant,
                           const std::vector<int> &order);

/// Orders each variant that it is given, and keeps the best result. An order that just fits the
/// profile's link stalls at every wait once transfers run late, so the harsh link counts too.
class OrderSearch {
public:
  explicit OrderSearch(const CostModel &model)
      : model(model), harsh(model.cluster.withHarshLink()) {}

  /// Takes a variant as `assignLanes` does. A quick search tries one order, and a full one all that
  /// suit the cluster's link or the harsh one. Returns whether one of them is the best so far.
  bool improveWith(plan::Variant variant, Effort effort);

  LaneAssignment takeBest() && { return std::move(best); }

private:
  void consider(const plan::Variant &variant, const std::vector<int> &order);
  [[nodiscard]] CostModel slowModel() const { return {harsh, model.plan, model.function}; }

  const CostModel &model;
  Cluster harsh;
  LaneAssignment best;
  double bestScore = std::numeric_limits<double>::infinity();
};

} // namespace tpo
