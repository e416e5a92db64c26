// What a variant costs when kernels move its rows; see plan/fusion/Direct.h.
#pragma once

#include "plan/fusion/Direct.h"
#include "tpo/Simulator/MultiGemmCost.h"
#include "tpo/Simulator/Simulator.h"

namespace tpo {

/// Of a group of `tp` ranks.
plan::DirectSupport directSupportOf(const Cluster &cluster, int tp);

/// Of a pulled exchange.
struct ExchangeCost {
  /// Until its first load; on the link, which it takes a moment to hand on; and all that follows.
  double leadMicros = 0;
  double linkMicros = 0;
  double tailMicros = 0;
};

ExchangeCost exchangeCost(const Cluster &cluster, const plan::Binding &binding,
                          const plan::Exchange &exchange);

StepCost::Stage directStageOf(const Cluster &cluster, const plan::Binding &binding,
                              const plan::DirectKernel::Stage &stage);

/// The SMs and the link of one kernel, which take its stages and exchanges in the order given.
class DirectPool {
public:
  explicit DirectPool(const Cluster &cluster)
      : pairs(pairsOfMultiGemm(cluster, plan::leastSpareSms)), tiles(pairs, 0),
        edgeMicros(cluster.direct.edgeMicros) {}

  // Each returns when those that follow it may start.
  double run(const StepCost::Stage &stage, double readyAt) {
    return tiles.run(stage, readyAt) + edgeMicros;
  }
  double run(const ExchangeCost &exchange, double readyAt) {
    linkFreeAt = std::max(linkFreeAt, readyAt + exchange.leadMicros) + exchange.linkMicros;
    return linkFreeAt + exchange.tailMicros;
  }

  /// When the next tile could start.
  [[nodiscard]] double nextFreeAt() const { return tiles.nextFreeAt(); }

  const int64_t pairs;

private:
  TilePool tiles;
  double edgeMicros;
  double linkFreeAt = 0;
};

/// One window. Its ranks wait for each other at every exchange, so the binding's stands for all.
struct DirectWindow {
  /// `micros` is not set.
  Timing timing;
  std::vector<StepSpan> spans;
};

/// Null if the variant's steps run on their lanes, one by one.
std::optional<DirectWindow> priceDirect(const Cluster &cluster, const plan::Binding &binding);

} // namespace tpo
