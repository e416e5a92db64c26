// Plays Megatron's 1F1B schedule, interleaved or not.
#pragma once

#include "tpo/Advisor/Job.h"

namespace tpo::advisor {

struct Schedule {
  int64_t stages = 1;
  int64_t chunksPerStage = 1;
  /// Micro-batches that pass one of a stage's chunks before its next chunk starts.
  int64_t group = stages;
  /// One more forward runs ahead, so that each forward has another micro-batch's backward beside
  /// it.
  bool pairsPasses = false;

  /// Forwards that a stage runs before it starts to alternate.
  [[nodiscard]] int64_t warmUpOf(int64_t stage, int64_t microBatches) const;
  /// The most forwards of a chunk whose backward `stage` has yet to run.
  [[nodiscard]] int64_t chunksInFlight(int64_t stage, int64_t microBatches) const {
    return std::min(microBatches * chunksPerStage, warmUpOf(stage, microBatches) + 1);
  }
};

inline Schedule scheduleOf(const Recipe &recipe) {
  return {recipe.pp, recipe.vpp,
          recipe.vpp > 1 ? recipe.microBatchGroup.value_or(recipe.pp) : recipe.pp,
          recipe.overlapsExperts};
}

struct ChunkMicros {
  double forward = 0;
  double backward = 0;
};

struct Pipeline {
  Schedule schedule;
  /// In the order that a micro-batch passes them. Chunk `i` lies on stage `i % stages`.
  std::vector<ChunkMicros> chunks;
  /// One activation, or its gradient, from a stage to the next.
  double sendMicros = 0;
  /// Whether a stage works on while it sends.
  bool overlapsSends = true;

  /// From the first forward's start to the last backward's end. With several chunks on a stage, no
  /// group, not even the last, may have fewer micro-batches than there are stages.
  [[nodiscard]] double micros(int64_t microBatches) const;
};

} // namespace tpo::advisor
