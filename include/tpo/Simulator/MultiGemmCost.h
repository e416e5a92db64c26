// What the steps of a variant cost when its GEMMs run as a persistent multi-GEMM kernel.
#pragma once

#include "plan/fusion/Fusion.h"
#include "tpo/Simulator/StepCost.h"

#include <span>
#include <vector>

namespace tpo {

/// The pairs of SMs of a multi-GEMM kernel, which take tiles in the order that they are given.
class TilePool {
public:
  TilePool() = default;
  TilePool(int64_t pairs, double startMicros) : allPairs(pairs), freeAt{{startMicros, pairs}} {}

  /// When the next tile could start.
  [[nodiscard]] double nextFreeAt() const { return std::max(freeAt.back().first, blockedUntil); }
  /// Returns when the stage's last tile ends. No tile of it, or of a later stage, starts before
  /// `readyAt`.
  double run(const StepCost::Stage &stage, double readyAt);

private:
  /// When some pairs come free, and how many.
  using Pairs = std::pair<double, int64_t>;

  int64_t allPairs = 0;
  /// The earliest is last.
  std::vector<Pairs> freeAt;
  double blockedUntil = 0;
};

int64_t pairsOfMultiGemm(const Cluster &cluster, int64_t spareSms);

struct StageShape {
  int64_t rows = 0;
  int64_t columns = 0;
  int64_t depth = 0;
  /// How far the clock falls under the whole GEMM, against those that the profile measured.
  double slowdown = 1;
  bool isTail = false;
};

/// `step` is a GEMM.
StageShape shapeOfStage(const Cluster &cluster, const plan::Binding &binding,
                        const plan::Step &step);
StepCost::Stage stageOf(const Cluster &cluster, plan::DType dtype, const StageShape &shape,
                        int64_t pairs);

/// `step` is a GEMM.
StepCost stageCost(const Cluster &cluster, const plan::Binding &binding, const plan::Step &step,
                   int64_t pairs);

/// A step of a side lane while the kernel runs. See `plan::findSignalsOfRows` for ready flags.
StepCost costBesideMultiGemm(const Cluster &cluster, const plan::Binding &binding,
                             const plan::Step &step, bool isReadyFlag);

/// Prices the kernel's stages and the side lanes in `costs`, which has an entry for each step.
void priceMultiGemm(const Cluster &cluster, const plan::Binding &binding,
                    const plan::FusedGroup &group, std::span<StepCost> costs);

} // namespace tpo
