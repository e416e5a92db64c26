// What the steps of a variant cost when its GEMMs run as a chain.
#pragma once

#include "plan/fusion/Fusion.h"
#include "tpo/Simulator/StepCost.h"

#include <span>
#include <vector>

namespace tpo {

/// The pairs of SMs of a chain's kernel, which take tiles in the order that they are given.
class TilePool {
public:
  TilePool() = default;
  TilePool(int64_t pairs, double startMicros) : freeAt(pairs, startMicros) {}

  /// When the next tile could start.
  [[nodiscard]] double nextFreeAt() const { return std::max(freeAt.front(), gateAt); }
  /// Returns when the link's last tile ends. No tile of it, or of a later link, starts before
  /// `readyAt`.
  double run(const StepCost::Link &link, double readyAt);

private:
  /// A heap, with the earliest first.
  std::vector<double> freeAt;
  double gateAt = 0;
};

int64_t pairsOfChain(const Cluster &cluster, int64_t spareSms);

StepCost::Link linkOf(const Cluster &cluster, plan::DType dtype, int64_t rows, int64_t columns,
                      int64_t depth, int64_t pairs);

/// `step` is a GEMM.
StepCost linkCost(const Cluster &cluster, const plan::Binding &binding, const plan::Step &step,
                  int64_t pairs);

/// A step of a side lane while the chain runs. See `plan::findSignalsOfRows` for beacons.
StepCost costBesideChain(const Cluster &cluster, const plan::Binding &binding,
                         const plan::Step &step, bool isBeacon);

/// Prices the chain and the side lanes in `costs`, which has an entry for each step.
void priceChain(const Cluster &cluster, const plan::Binding &binding, const plan::FusedGroup &chain,
                std::span<StepCost> costs);

} // namespace tpo
