#pragma once

#include "tpo/Simulator/Simulator.h"

namespace tpo {

struct FunctionPrediction {
  const plan::Function *function = nullptr;
  /// What the batch's first window runs. Most batches have no other.
  const plan::Variant *variant = nullptr;
  int64_t calls = 0;
  /// Of one call.
  Timing timing;
};

/// The simulated time of a whole plan on one batch.
struct Prediction {
  int64_t tokens = 0;
  double totalMicros = 0;
  /// The part of `totalMicros` that the backward calls take.
  double backwardMicros = 0;
  /// Of the program that runs.
  std::vector<FunctionPrediction> functions;
  bool isFlowing = false;
  /// The part of `totalMicros` in which a flow moves the caller's shards to its own and back.
  double reshardMicros = 0;
};

/// With the program that the executor picks. Attention is priced on `sequenceStarts`, if there are
/// any; see `plan::Window`.
Prediction predict(const Cluster &cluster, const plan::Plan &plan,
                   std::span<const int64_t> shardRows,
                   std::span<const int32_t> sequenceStarts = {});

/// The same with the calls of `program` itself, whether it is a plan's regions or its flow.
Prediction predictProgram(const Cluster &cluster, const plan::Plan &program,
                          std::span<const int64_t> shardRows,
                          std::span<const int32_t> sequenceStarts = {});

} // namespace tpo
