#include "tpo/Simulator/Simulator.h"

#include "Timeline.h"
#include "tpo/Simulator/DirectCost.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/SmallBitVector.h"

#include <cmath>

namespace tpo {
namespace {

/// Host time for the `after` edges of one window, and for the fork and join of side lanes. An
/// in-kernel wait costs a stream write, and an announcement a stream wait. A multi-GEMM kernel
/// polls for its peers itself. The other edges are events.
double edgeHostMicros(const HostCosts &host, std::span<const plan::Step> steps,
                      std::span<const StepCost> costs) {
  llvm::SmallBitVector recorded(steps.size());
  llvm::SmallBitVector sideLanes(plan::maxLanes);
  double micros = 0;
  for (const auto &[index, step] : llvm::enumerate(steps)) {
    if (step.lane != plan::computeLane)
      sideLanes.set(step.lane);
    for (const int earlier : step.after) {
      if (costs[index].stage && std::holds_alternative<plan::Wait>(steps[earlier].operation))
        continue;
      if (costs[index].followsMember) {
        micros += host.signalMicros;
      } else if (costs[earlier].precedesMember) {
        micros += host.waitMicros;
      } else {
        recorded.set(earlier);
        micros += host.eventWaitMicros;
      }
    }
  }
  const size_t records = recorded.count() + sideLanes.count() + (sideLanes.any() ? 1 : 0);
  return micros + (records * host.eventRecordMicros) +
         (2 * sideLanes.count() * host.eventWaitMicros);
}

/// One call of a function, with the cost of every step in every window.
class PricedCall {
public:
  /// Without a `forced` variant, each window takes the function's own.
  PricedCall(const Cluster &cluster, const plan::Plan &plan, const plan::Function &function,
             const plan::Variant *forced, std::span<const int64_t> shardRows,
             std::span<const int32_t> sequenceStarts = {})
      : cluster(cluster), tp(plan.tp) {
    // Rank 0 takes the remainder of every even split, so there it is the slowest, and can stand
    // for all. It cannot when a peer has no rows: it would miss that peer's sends to it.
    const auto [fewest, most] = std::ranges::minmax(shardRows);
    const bool isEven =
        fewest > 0 && most - fewest <= 1 && shardRows[0] == most && most <= plan.maxShardRows;
    rankCount = isEven ? 1 : tp;

    // Even shards make one window of any function, and `windowsOf` reads all of its candidates.
    plan::WindowCursor cursor = isEven ? plan::WindowCursor(shardRows, plan.maxShardRows)
                                       : plan::windowsOf(plan, function, shardRows);
    for (plan::Window window{.sequenceStarts = sequenceStarts}; cursor.next(window);) {
      const plan::Variant &variant =
          forced ? *forced : function.variants[function.variantIndexFor(window.tokens.count)];
      PricedWindow &priced = windows.emplace_back();
      priced.direct = priceDirect(cluster, {plan, function, variant, window, 0});
      if (priced.direct)
        continue;
      priced.steps = variant.steps;
      priced.costs.reserve(rankCount * variant.steps.size());
      for (int rank = 0; rank < rankCount; ++rank)
        llvm::append_range(priced.costs,
                           stepCosts(cluster, {plan, function, variant, window, rank}));
    }
  }

  [[nodiscard]] Timing timing() const {
    Timing timing;
    for (int rank = 0; rank < rankCount; ++rank)
      raiseToTotalsOf(rank, timing);
    for (const PricedWindow &window : windows) {
      timing.hostMicros += edgeHostMicros(cluster.host, window.steps, window.costs);
      if (window.direct) {
        timing.hostMicros += window.direct->timing.hostMicros;
        timing.computeMicros += window.direct->timing.computeMicros;
        timing.transferMicros += window.direct->timing.transferMicros;
      }
    }
    timing.deviceMicros = deviceMicros();
    // The host never waits for the device, so over many calls the slower of the two sets the pace.
    timing.micros = std::max(timing.hostMicros, timing.deviceMicros);
    return timing;
  }

  [[nodiscard]] std::vector<StepSpan> trace() const {
    std::vector<StepSpan> spans;
    Timeline timeline(cluster, tp, rankCount);
    play(timeline, &spans);
    return spans;
  }

private:
  struct PricedWindow {
    std::span<const plan::Step> steps;
    /// Each rank's steps in turn.
    std::vector<StepCost> costs;
    /// In place of those two.
    std::optional<DirectWindow> direct;
  };

  void raiseToTotalsOf(int rank, Timing &timing) const {
    double kernelMicros = 0;
    double kernelHostMicros = 0;
    double hostMicros = 0;
    double transferMicros = 0;
    for (const PricedWindow &window : windows)
      for (size_t index = 0; index < window.steps.size(); ++index) {
        const StepCost &cost = window.costs[(rank * window.steps.size()) + index];
        hostMicros += cost.hostMicros;
        transferMicros += cost.linkMicros;
        if (cost.smMicros > 0) {
          kernelMicros += cost.deviceMicros;
          kernelHostMicros += cost.hostMicros;
        }
      }
    // Without transfers, the kernels simply follow each other.
    timing.computeMicros = std::max({timing.computeMicros, kernelMicros, kernelHostMicros});
    timing.hostMicros = std::max(timing.hostMicros, hostMicros);
    timing.transferMicros = std::max(timing.transferMicros, transferMicros);
  }

  [[nodiscard]] double deviceMicros() const {
    Timeline timeline(cluster, tp, rankCount);
    const double first = play(timeline, nullptr);
    if (rankCount == 1 || std::isinf(first))
      return first;
    // Unequal ranks leave a call at different times, and the next one starts with that skew.
    return play(timeline, nullptr) - first;
  }

  double play(Timeline &timeline, std::vector<StepSpan> *spans) const {
    for (const PricedWindow &window : windows) {
      if (!window.direct) {
        timeline.play(window.steps, window.costs, spans);
        continue;
      }
      const double start = timeline.spend(window.direct->timing.deviceMicros);
      for (int rank = 0; spans != nullptr && rank < rankCount; ++rank)
        for (const StepSpan &span : window.direct->spans)
          spans->push_back({rank, span.step, start + span.beginMicros, start + span.endMicros});
    }
    return timeline.endMicros();
  }

  const Cluster &cluster;
  int tp;
  int rankCount = 1;
  std::vector<PricedWindow> windows;
};

} // namespace

Timing simulateVariant(const Cluster &cluster, const plan::Plan &plan,
                       const plan::Function &function, const plan::Variant &variant,
                       std::span<const int64_t> shardRows) {
  return PricedCall(cluster, plan, function, &variant, shardRows).timing();
}

Timing simulateFunction(const Cluster &cluster, const plan::Plan &plan,
                        const plan::Function &function, std::span<const int64_t> shardRows,
                        std::span<const int32_t> sequenceStarts) {
  return PricedCall(cluster, plan, function, nullptr, shardRows, sequenceStarts).timing();
}

std::vector<StepSpan> traceFunction(const Cluster &cluster, const plan::Plan &plan,
                                    const plan::Function &function,
                                    std::span<const int64_t> shardRows,
                                    std::span<const int32_t> sequenceStarts) {
  return PricedCall(cluster, plan, function, nullptr, shardRows, sequenceStarts).trace();
}

} // namespace tpo
