// Which layers and weights lie on each pipeline stage.
#pragma once

#include "LayerCosts.h"

#include "llvm/ADT/SmallVector.h"

namespace tpo::advisor {

/// On one rank, before the data-parallel ranks divide them.
struct Parameters {
  double dense = 0;
  double expert = 0;

  [[nodiscard]] double total() const { return dense + expert; }
};

struct Chunk {
  /// How many layers it has of each of `LayerCosts::kinds`.
  llvm::SmallVector<int64_t, 4> layers;
};

struct Stage {
  /// As in `Chunk`, summed over the stage's chunks.
  llvm::SmallVector<int64_t, 4> layers;
  /// Of the layers and the ends together.
  Parameters parameters;
  /// Of the embedding and the head alone.
  double endParameters = 0;
};

struct Stages {
  Stages(LayerCosts &costs, const Recipe &recipe);

  /// One layer of each kind.
  llvm::SmallVector<Parameters, 4> layerParameters;
  /// One rank's part of the embedding, or of the head.
  double tableParameters = 0;
  std::vector<Chunk> chunks;
  std::vector<Stage> stages;
};

/// Whether weights are gathered for each pass and dropped after it. Under a pipeline they stay
/// gathered for the whole step, as each micro-batch would otherwise gather them again.
inline bool reshardsWeights(const Recipe &recipe) {
  return recipe.sharding == Sharding::Fsdp && recipe.pp == 1;
}

inline double weightBytesOf(const Recipe &recipe) {
  return recipe.precision == Precision::Fp8 ? 1 : elementBytes;
}

inline double gradientBytesOf(const Recipe &recipe) { return recipe.hasF32Gradients ? 4 : 2; }

/// One rank's part of the parameters, where all their holders divide them.
double shardOf(const Job &job, const Recipe &recipe, const Parameters &parameters);

} // namespace tpo::advisor
