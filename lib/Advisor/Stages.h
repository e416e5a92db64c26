// Which layers and weights lie on each pipeline stage.
#pragma once

#include "Advisor/Costs/LayerCosts.h"

#include "llvm/ADT/SmallVector.h"

namespace tpo::advisor {

/// On one rank, before the data-parallel ranks divide them.
struct Parameters {
  double dense = 0;
  double expert = 0;

  [[nodiscard]] double total() const { return dense + expert; }
};

/// Of one layer, or of one stage.
struct Weights {
  Parameters all;
  /// Under LoRA, the adapters alone.
  Parameters trained;
  /// What `all` take as the job stores them.
  double bytes = 0;

  void add(const Weights &other);
};

/// Layers of one chunk or one stage, counted for each of `LayerCosts::kinds`.
struct LayerCounts {
  llvm::SmallVector<int64_t, 4> all;
  /// Those of them that full recompute leaves out.
  llvm::SmallVector<int64_t, 4> spared;
};

struct Stage {
  LayerCounts layers;
  /// Of the layers and the ends together.
  Weights weights;
  /// Of the embedding and the head alone.
  double endParameters = 0;
};

struct Stages {
  Stages(LayerCosts &costs, const Recipe &recipe);

  /// One layer of each kind.
  llvm::SmallVector<Weights, 4> layerWeights;
  /// One rank's part of the embedding, or of the head.
  double tableParameters = 0;
  /// Multi-token prediction layers count in the last one, as layers of the last kind.
  std::vector<LayerCounts> chunks;
  std::vector<Stage> stages;
};

/// Whether weights are gathered for each pass and dropped after it. Under a pipeline they stay
/// gathered for the whole step, as each micro-batch would otherwise gather them again.
inline bool reshardsWeights(const Recipe &recipe) {
  return recipe.sharding == Sharding::Fsdp && recipe.pp == 1;
}

/// What data-parallel ranks send for each weight.
inline double weightBytesOf(const Recipe &recipe) {
  return recipe.hasFp8Parameters ? operandBytesOf(recipe) : elementBytes;
}

/// As the layers that `Recipe::recomputedLayers` spares run it.
inline Recipe withoutRecompute(Recipe recipe) {
  recipe.recompute = Recompute::None;
  return recipe;
}

/// One rank's part of the parameters, where all their holders divide them.
double shardOf(const Job &job, const Recipe &recipe, const Parameters &parameters);

} // namespace tpo::advisor
