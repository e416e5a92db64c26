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
  std::vector<FunctionPrediction> functions;
};

Prediction predict(const Cluster &cluster, const plan::Plan &plan,
                   std::span<const int64_t> shardRows);

} // namespace tpo
