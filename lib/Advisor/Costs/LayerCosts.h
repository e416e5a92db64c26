// What one micro-batch costs in one layer, or at either end of the model, under a recipe.
#pragma once

#include "CompiledModel.h"
#include "OpPrices.h"

namespace tpo::advisor {

struct PassCosts {
  TimeBreakdown forward;
  /// With whatever is recomputed for it.
  TimeBreakdown backward;
  StepTraffic traffic;

  [[nodiscard]] double micros() const { return forward.totalMicros() + backward.totalMicros(); }
  void add(const PassCosts &other, double times = 1);
};

enum class TpTime { Counted, Free };

class LayerCosts {
public:
  explicit LayerCosts(const Job &job);

  PassCosts ofLayer(const LayerSpec &layer, const Recipe &recipe, int64_t tokens, TpTime tpTime);
  PassCosts ofEnd(CompiledModel::Piece end, const Recipe &recipe, TpTime tpTime);
  /// What a multi-token prediction layer has besides a layer and both ends.
  PassCosts ofPredictionInput(const Recipe &recipe);
  LayerTimeline timeline(const LayerSpec &layer, const Recipe &recipe);

  const Job &job;
  CompiledModel model;
  /// The distinct layers, commonest first, and for each layer of the model its index among them.
  std::vector<LayerSpec> kinds;
  std::vector<size_t> kindOfLayer;
  double realTokenShare;

private:
  OpPrices pricesOf(const LayerSpec &layer, const Recipe &recipe, int64_t tokens);
  PassTimes timeKernels(const OpPrices &prices);
  void applyOverlap(const OpPrices &prices, int linkRung, PassTimes &times);
  /// With the schedule of each rung of links that the job may take.
  llvm::SmallVector<PassCosts, 1> overlapLayer(const OpPrices &prices, const PassTimes &kernels);
  [[nodiscard]] PassCosts composeLayer(const OpPrices &prices, const PassTimes &kernels,
                                       TpTime tpTime) const;
  void addRecompute(const OpPrices &prices, PassCosts &costs,
                    const StepTraffic &forwardTraffic) const;
  void addRecomputedModules(const OpPrices &prices, PassCosts &costs) const;

  std::vector<LengthShare> lengths;
};

} // namespace tpo::advisor
