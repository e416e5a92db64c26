// Plays Megatron's 1F1B schedule, interleaved or not.
#pragma once

#include <cstdint>
#include <vector>

namespace tpo::advisor {

struct ChunkMicros {
  double forward = 0;
  double backward = 0;
};

struct Pipeline {
  int64_t stages = 1;
  /// In the order that a micro-batch passes them. Chunk `i` lies on stage `i % stages`.
  std::vector<ChunkMicros> chunks;
  /// One activation, or its gradient, from a stage to the next.
  double sendMicros = 0;
  /// Whether a stage works on while it sends.
  bool overlapsSends = true;

  /// From the first forward's start to the last backward's end. With several chunks on a stage,
  /// `stages` must divide `microBatches`.
  [[nodiscard]] double micros(int64_t microBatches) const;
};

/// The most forwards of a chunk whose backward `stage` has yet to run.
int64_t chunksInFlight(int64_t stages, int64_t chunksPerStage, int64_t stage, int64_t microBatches);

} // namespace tpo::advisor
